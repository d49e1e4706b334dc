"""`remove` and `--replace`, the only things that delete: our runs of a source, once `removable` allows it."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

from exporters.backends.abilities import WithRemoval
from exporters.backends.contract import Backend
from exporters.errors import TrackerError
from exporters.model import Run
from exporters.replay.attaching import attach
from exporters.replay.companion import companion_job
from exporters.replay.decide import Job, Outcome, readable_names
from exporters.replay.exporter import Exporter
from exporters.replay.identify.candidates import Families, RecordListing, TrackerRun
from exporters.replay.identify.examining import Match
from exporters.replay.identify.exported import ExportedSearch
from exporters.replay.identify.live import LiveListing, LiveSearch
from exporters.replay.identify.misplaced import misplaced_copies
from exporters.replay.removable import Removable, carried_over, checked
from exporters.replay.verify import Verifier
from exporters.support.log import logger
from exporters.support.wording import short_list
from exporters.trainer import AXIS_KEYS

REPLACEMENT_LOSES = "a replacement is a new run with a new id: links to the old one no longer lead to it"
_LOGGED_LIVE = "its run was logged live, and such a run is never removed or replaced"
_NOT_THERE = "nothing is removed, since no export of it is in this project; give the export's own --to and --project"


class Removal:
    """Safe for threads: one at a time works in a family."""

    def __init__(
        self, backend: Backend, exporter: Exporter, families: Families, listing: RecordListing, dry_run: bool
    ) -> None:
        self._backend, self._exporter, self._listing, self._dry_run = backend, exporter, listing, dry_run
        self._families, self._live_runs = families, LiveListing(backend)
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def remove(self, run: Run, notices: list[str]) -> Outcome:
        remover = self._remover()
        with self._locks[run.fingerprint.family]:
            search = self._search(run)
            ours, repaired = self._living_copies(run, search)
            if not ours:
                notices.append(_LOGGED_LIVE if repaired else _NOT_THERE)
                return Outcome("skipped", repaired[0].target if repaired else None)
            old = self._removable(run, [*ours, *search.abandoned_attempts()], remover, replacing=False)
            self._take_out(old, remover)
        notices += self._notices(old, remover, ours[0].target.stored.name, set())
        return Outcome("removed", ours[0].target)

    def replace(self, job: Job, export: Callable[[Job], Outcome], verifier: Verifier) -> Outcome:
        """Writes a new copy, reads it back, and only then deletes the old ones. So a second try mends a kill."""
        run, remover = job.run, self._remover()
        with self._locks[run.fingerprint.family]:
            ours, repaired = self._living_copies(run, self._search(run))
            if not ours:
                return _export_in_place_of_nothing(job, export, repaired)
            if run.idle_filters:
                raise TrackerError(f"no metric matches {short_list(run.idle_filters)}, so nothing was replaced")
            old = self._removable(run, ours, remover, replacing=True)
            targets = [each.target for each in ours]
            job, carried = carried_over(job, [each for each in old if each.target in targets])
            new = self._new_copy(job, ours, verifier)
            if new.error or not new.target:
                return new._replace(error=f"{new.error}; the old copy is kept beside the new one")
            stored = new.target.stored
            better_names = takewhile(lambda name: name != stored.name, readable_names(run, 0))
            taken = [name for name in better_names if self._backend.has_name(name)]
            self._take_out(old, remover)
            if not self._dry_run and (freed := [name for name in taken if not self._backend.has_name(name)]):
                remover.rename(stored, freed[0])
                self._families[new.target.family].file(new.target)
        job.notices.extend([REPLACEMENT_LOSES, *carried, *self._notices(old, remover, stored.name, set(new.files))])
        return new._replace(status="replaced")

    def _remover(self) -> WithRemoval:
        if not isinstance(self._backend, WithRemoval):
            raise TrackerError("this backend cannot remove runs, so nothing was changed; delete them in the tracker")
        if refusal := self._backend.removal_refusal():
            raise TrackerError(f"runs cannot be removed here, so nothing was changed: {refusal}")
        return self._backend

    def _living_copies(self, run: Run, search: ExportedSearch) -> tuple[list[Match], list[Match]]:
        """Those that we created, and the live runs that we repaired. Raises if ours are all in doubt."""
        misplaced: list[Match] = [*misplaced_copies(run, search, self._backend)]
        taken = [each.target for each in misplaced]
        living = [each for each in search.copies() if not (each.target.stored.deleted or each.target in taken)]
        ours = [each for each in living if not each.record.live]
        certain = [each for each in ours if not each.judgement.doubt]
        if ours and not certain:
            name, reason = ours[0].target.stored.name, ours[0].judgement.doubt
            raise TrackerError(f"run {name} is kept, since it may be another training's: {reason}")
        return certain + misplaced, [each for each in living if each.record.live]

    def _search(self, run: Run) -> ExportedSearch:
        return ExportedSearch(run, self._backend, self._families, self._listing)

    def _removable(self, run: Run, copies: list[Match], remover: WithRemoval, replacing: bool) -> list[Removable]:
        """Each copy, and then its companions. Raises if any of them must be kept."""
        matches: dict[TrackerRun, Match] = {}
        for copy in copies:
            matches[copy.target] = copy
            for axis in AXIS_KEYS if self._backend.capabilities.axis_by_companion else ():
                job = companion_job(run, axis, copy.target, self._backend, self._families)
                search = ExportedSearch(job.run, self._backend, self._families, rules_out=job.rules_out)
                matches |= {each.target: each for each in (search.copies() if job.run.metrics else ())}
        live = LiveSearch(run, self._live_runs)
        return [checked(each, remover, live, replacing) for each in matches.values() if not each.target.stored.deleted]

    def _new_copy(self, job: Job, old: list[Match], verifier: Verifier) -> Outcome:
        names, number = [each.target.stored.name for each in old], max(each.record.copy for each in old) + 1
        new = self._exporter.export(replace(job, new_run=True, replaces=names, lowest_copy=number))
        if not new.target or new.status != "created":
            raise TrackerError("no new copy could be created, so the old one is kept")
        held, wanted = new.target.stored.details, job.details
        if lost := [*(wanted.params.keys() - held.params.keys()), *(wanted.tags.keys() - held.tags.keys())]:
            raise TrackerError(f"the new copy has no room for {short_list(sorted(lost))}, so the old one is kept")
        if not self._dry_run:
            read = verifier.verify(job, new.target)
            if read.error or not read.target or read.target.stored.id != new.target.stored.id:
                reason = read.error or "it was not found"
                raise TrackerError(f"the new copy cannot be read back, so the old one is kept: {reason}")
        return attach(job, new, self._backend, dry_run=self._dry_run)

    def _take_out(self, old: list[Removable], remover: WithRemoval) -> None:
        for target, _, _ in reversed(old):  # a companion first, since it can only be found by its run
            with target.busy:
                if not self._dry_run:
                    remover.remove(target.stored)
                    logger.debug("removed run %s (%s)", target.stored.name, target.stored.id)
                target.is_gone = True
            self._families[target.family].remove(target)

    def _notices(self, old: list[Removable], remover: WithRemoval, shown_name: str, attached: set[str]) -> list[str]:
        notices = []
        if len(old) > 1 or old[0].target.stored.name != shown_name:
            names = short_list(f'"{each.target.stored.name}"' for each in old)
            notices.append(f"{'would remove' if self._dry_run else 'removed'} {names}")
        if lost := sorted({name for each in old for name in each.attached} - attached):
            notices.append(f"these attached files go with the removed run: {short_list(lost)}")
        if advice := remover.restore_advice():
            notices.append(f"if you need the removed run again, {advice}")
        return notices


def _export_in_place_of_nothing(job: Job, export: Callable[[Job], Outcome], repaired: list[Match]) -> Outcome:
    """Creates the run, even if an earlier copy was deleted. A run that was logged live is at most repaired."""
    best = job.live.best if job.live else None
    if job.repair and (repaired or best):
        return export(job)
    if repaired:
        return Outcome("failed", repaired[0].target, error=_LOGGED_LIVE)
    if best and best.is_whole:
        return Outcome("failed", best.as_it_is(), error=_LOGGED_LIVE)
    if job.live and (others := [*job.live.related, *job.live.probable]):
        job.notices.append(f"live run {others[0]}, may hold a part of it")
    return export(replace(job, new_run=True))
