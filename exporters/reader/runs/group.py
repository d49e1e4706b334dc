"""Decides which files are one run: those whose histories begin one another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from exporters.reader.history import History
from exporters.reader.runs.files import ParsedFile, RunFiles, loss_signatures_of
from exporters.reader.runs.witnesses import with_witnesses
from exporters.telling import conflicting_traits

__all__ = ["ParsedFile", "RunFiles", "group"]


def group(files: Iterable[ParsedFile], side_logs: Iterable[ParsedFile]) -> list[RunFiles]:
    """`side_logs` lie beside a file that the user named: they may join its run, but make none of their own."""
    files = list(files)
    runs = _by_checksums([file for file in files if not file.history.precision.is_coarse], side_logs)
    return with_witnesses(runs, [file for file in files if file.history.precision.is_coarse])


def _by_checksums(files: list[ParsedFile], side_logs: Iterable[ParsedFile]) -> list[RunFiles]:
    files = sorted(files, key=lambda file: file.progress, reverse=True)
    runs = _by_history([file for file in files if not file.history.format.is_appended])
    nearby: defaultdict[object, list[RunFiles]] = defaultdict(list)
    for run in runs:
        for key in (*run.folders, run.head.history.checksums.family):
            nearby[key].append(run)

    def joins(log: ParsedFile) -> bool:
        candidates = chain(nearby[log.found.output_folder], nearby[log.history.checksums.family])
        run = next((run for run in candidates if _belongs(log, run)), None)
        if run is not None:
            run.logs.append(log)
            run.logs.sort(key=lambda log: (log.history.last_step, len(log.history.closings)), reverse=True)
        return run is not None

    for log in side_logs:
        joins(log)
    logs = _by_history([file for file in files if file.history.format.is_appended])
    alone = [each for each in logs if not joins(each.head)]
    return runs + [_branch_of(each.head, nearby[each.head.found.output_folder]) or each for each in alone]


def _branch_of(log: ParsedFile, runs: list[RunFiles]) -> RunFiles | None:
    """A log that begins late, and parts from a run after an older checkpoint, has its beginning in that checkpoint."""
    for run in runs:
        if log.history.checksums.family != run.head.history.checksums.family:
            for older in range(1, len(run.members)):
                branch = RunFiles(run.members[older:], run.traits, [log])
                if _agrees_with_snapshot(log, branch):
                    return branch
    return None


def _by_history(files: list[ParsedFile]) -> list[RunFiles]:
    """Looks a history up by its last checksum, so that a sweep whose runs start alike is not compared in pairs."""
    lengths: defaultdict[str, set[int]] = defaultdict(set)
    for file in files:
        lengths[file.history.checksums.family].add(len(file.history))
    passing: defaultdict[object, list[RunFiles]] = defaultdict(list)
    runs = []
    for file in files:
        checksums = file.history.checksums
        matches = [run for run in passing[checksums.key_of_first(len(file.history))] if _begins(file, run)]
        if matches:
            home = next((run for run in matches if file.found.output_folder in run.folders), matches[0])
            home.members.append(file)
            home.traits = file.traits | home.traits
            continue
        runs.append(RunFiles([file], file.traits))
        for length in lengths[checksums.family]:
            if length <= len(file.history):
                passing[checksums.key_of_first(length)].append(runs[-1])
    return runs


def _begins(file: ParsedFile, run: RunFiles) -> bool:
    checksums = file.history.checksums
    if conflicting_traits(run.traits, file.traits, checksums.loss_count):
        return False
    return checksums.begins(run.head.history.checksums)


def _belongs(log: ParsedFile, run: RunFiles) -> bool:
    """A resume into another folder gives a run a second log. Two that part ways after the snapshot are two runs."""
    if not _agrees_with_snapshot(log, run):
        return False
    return all(all(_agreements(log, other.history)) for other in run.logs)


def _agrees_with_snapshot(log: ParsedFile, run: RunFiles) -> bool:
    snapshot = run.head.history
    shared_losses = snapshot.checksums.shared_losses(log.history.checksums)
    if log.found.output_folder not in run.folders:
        return shared_losses > 0 and not conflicting_traits(run.traits, log.traits, shared_losses)
    if shared_losses:
        return True
    agreements = _agreements(log, snapshot)  # after a resume a log may start late
    return bool(agreements) and all(agreements)


def _agreements(log: ParsedFile, other: History) -> list[bool]:
    """For each step at which both have a loss, whether it is the same."""
    ours = log.loss_signatures
    return [ours[step] == signature for step, signature in loss_signatures_of(other) if step in ours]
