"""The same run with epochs or tokens for steps, for a tracker that can only draw by step."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

from exporters.backends.contract import Backend, Details
from exporters.entries.streams import Stream, history_stats
from exporters.model import Entry, Run
from exporters.precision import EXACT
from exporters.replay.decide import Job
from exporters.replay.identify.candidates import Families, TrackerRun
from exporters.replay.record.fields import RunRecord, name_digest
from exporters.trainer import AXES, Axis

_UNPLACED = "\0entries of a log"  # counts as a filtered series, so that an export that has them reads the points


def companion_name(run_name: str, axis: str) -> str:
    return f"{run_name}-by-{axis}"


def companion_job(run: Run, axis: str, target: TrackerRun, backend: Backend, families: Families) -> Job:
    """The job that exports the companion of `target`, which holds `run`."""
    by_axis = _companion(run, axis, target.stored.name, target.record.copy, backend.capabilities.shares_charts_by_name)

    @cache
    def names() -> set[str]:
        relatives = families.already_seen(run.fingerprint.family)
        return {name_digest(companion_name(each.stored.name, axis)) for each in relatives}

    def is_anothers(record: RunRecord) -> bool:
        """True for another branch's companion, which may lag behind its run and look like this one's beginning."""
        return record.name != name_digest(by_axis.name) and record.name in names()

    return Job(by_axis, Details(), [], "step", rules_out=is_anothers, is_companion=True)


def _companion(run: Run, axis: str, name: str, copy: int, own_charts: bool) -> Run:
    """The run with `axis` for its steps. Entries whose place a log has rounded are left out until a state has them."""
    trusts_logs = not run.precision.has_few_digits and not _is_rounded(run, AXES[axis])

    def along_axis(entries: Iterable[Entry]) -> Iterator[Entry]:
        step = None
        for entry in entries:
            own_step = _step_on_axis(entry, AXES[axis])
            if run.precision.is_rounded_at(entry.step):
                step = own_step if trusts_logs else None
            elif own_step is not None:
                step = own_step
            yield entry._replace(step=0, keys=(), values=()) if step is None else entry._replace(step=step)

    unfiltered = Stream(lambda: along_axis(run.unfiltered or run.entries))
    stats = history_stats(unfiltered)
    family = hashlib.sha256(f"{run.fingerprint.family} {axis} {copy}".encode()).hexdigest()[:16]
    return replace(
        run,
        name=companion_name(name, axis),
        entries=Stream(lambda: along_axis(run.entries)),
        unfiltered=unfiltered,
        metrics={key: origin for key, origin in run.metrics.items() if key in stats.keys},
        omitted=run.omitted if trusts_logs else (*run.omitted, _UNPLACED),
        notices=()
        if trusts_logs
        else (f"the log rounds its {AXES[axis].plural}, so its entries are left out of the chart by {axis}",),
        fingerprint=replace(run.fingerprint, family=family),
        precision=EXACT if run.precision.is_exact or not trusts_logs else replace(run.precision, from_step=0),
        stats=stats,
        series_prefix=f"by-{axis}/" if own_charts else "",
        timed=True,  # its steps are no measure of time
        dating="estimated",  # what there is to say of its times is said of the run
    )


def _step_on_axis(entry: Entry, axis: Axis) -> int | None:
    value = entry.metrics.get(axis.key)
    if isinstance(value, int | float) and 0 <= value * axis.steps_per_unit < 2**63:
        return round(value * axis.steps_per_unit)
    return None


def _is_rounded(run: Run, axis: Axis) -> bool:
    """True if no value that a log gave for the axis has more decimals than such a log keeps."""
    if run.precision.is_exact or axis.log_decimals is None:
        return False
    values = (entry.metrics.get(axis.key) for entry in run.entries if run.precision.is_rounded_at(entry.step))
    return all(each == round(each, axis.log_decimals) for each in values if isinstance(each, float))
