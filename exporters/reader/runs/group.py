"""Decides which states and logs are one run. Checksums find the candidates, and `match` decides."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

from exporters.matching.compare import compare
from exporters.matching.evidence import Folder
from exporters.matching.index import MOST_CANDIDATES, SampleIndex
from exporters.matching.match import match
from exporters.model import Arguments
from exporters.reader.history import History
from exporters.reader.runs.attempts import with_attempts
from exporters.reader.runs.files import ParsedFile, RunFiles, side_of


def group(files: Iterable[ParsedFile], side_logs: Iterable[ParsedFile]) -> list[RunFiles]:
    """`side_logs` lie beside a file that the user named: they may join its run, but make none of their own."""
    files = list(files)
    primary = [file for file in files if not file.history.format.is_secondary]
    primary.sort(key=lambda file: file.progress, reverse=True)
    states = _by_values(_by_checksums([file for file in primary if not file.history.format.is_appended]))
    logs = _by_checksums([file for file in primary if file.history.format.is_appended])
    runs = _with_logs([RunFiles(tuple(each)) for each in states], [RunFiles(tuple(each)) for each in logs], side_logs)
    return _without_idle(with_attempts(runs, [file for file in files if file.history.format.is_secondary]))


def _by_checksums(files: list[ParsedFile]) -> list[list[ParsedFile]]:
    """Joins each file to a longer one that begins with its entries. A sweep's runs are not compared in pairs."""
    lengths: defaultdict[str, set[int]] = defaultdict(set)
    for file in files:
        lengths[file.history.checksums.family].add(len(file.history))
    passing: defaultdict[object, list[list[ParsedFile]]] = defaultdict(list)
    runs = []
    for file in files:
        checksums = file.history.checksums
        candidates = (run for run in passing[checksums.key_of_first(len(file.history))] if _begins(file, run))
        if not _join_nearest([file], list(candidates)):
            runs.append([file])
            for length in lengths[checksums.family]:
                if length <= len(file.history):
                    passing[checksums.key_of_first(length)].append(runs[-1])
    return runs


def _begins(file: ParsedFile, run: list[ParsedFile]) -> bool:
    return not file.history or match(side_of(run), side_of([file], with_points=False)).may_merge


def _by_values(runs: list[list[ParsedFile]]) -> list[list[ParsedFile]]:
    """Joins those that have the same losses but not the same entries, as when one has more series or other timings."""
    heads = {number: runs[number][0].history for number in _with_alike_losses([run[0].history for run in runs])}
    index: SampleIndex[int] = SampleIndex()
    for number, history in heads.items():
        index.add(number, history.points.outline.samples, history.precision)
    hits: defaultdict[int, Counter[int]] = defaultdict(Counter)  # for each run, how many of its samples each other has
    for number, history in heads.items():
        for other, found in index.hits(history.in_order(), history.precision).items():
            hits[other][number] = found

    kept: dict[int, list[ParsedFile]] = {}
    for number, run in enumerate(runs):
        likeliest = [kept[longer] for longer, _ in hits[number].most_common() if longer in kept][:MOST_CANDIDATES]
        if not _join_nearest(run, [each for each in likeliest if match(side_of(each), side_of(run)).may_merge]):
            kept[number] = run
    return list(kept.values())


def _with_alike_losses(histories: list[History]) -> list[int]:
    """The positions of those whose losses begin another's, or begin with another's. Sorting brings them together."""
    losses = [history.checksums.family.encode() + history.checksums.of_losses.packed for history in histories]
    alike: set[int] = set()
    shortest = None
    for number in sorted(filter(losses.__getitem__, range(len(losses))), key=losses.__getitem__):
        if shortest is not None and losses[number].startswith(losses[shortest]):
            alike |= {shortest, number}
        else:
            shortest = number
    return sorted(alike)


def _join_nearest(files: Sequence[ParsedFile], runs: list[list[ParsedFile]]) -> bool:
    """Adds the files to one of the runs, if there is one: by choice in their own folder, or with their output_dir."""

    def nearness(run: list[ParsedFile]) -> tuple[bool, bool]:
        has_folder = any(each.found.output_folder == files[0].found.output_folder for each in run)
        return has_folder, run[0].arguments.output_dir == files[0].arguments.output_dir

    if runs:
        max(runs, key=nearness).extend(files)
    return bool(runs)


def _with_logs(states: list[RunFiles], logs: list[RunFiles], side_logs: Iterable[ParsedFile]) -> list[RunFiles]:
    nearby: defaultdict[object, list[RunFiles]] = defaultdict(list)
    for run in states:
        for key in (*run.folders, run.head.history.checksums.family):
            nearby[key].append(run)
    joined: dict[RunFiles, list[ParsedFile]] = {run: [] for run in states}

    def joins(log: ParsedFile) -> bool:
        """A resume into another folder gives a run a second log. Two that diverge after the state are two runs."""
        for run in chain(nearby[log.found.output_folder], nearby[log.history.checksums.family]):
            others = (compare(other.history.points, log.history.points) for other in joined[run])
            if _is_log_of(run, log) and all(each.diverges_at is None for each in others):
                joined[run].append(log)
                return True
        return False

    for log in side_logs:
        joins(log)
    alone = [_branch_of(log.head, nearby[log.head.found.output_folder]) or log for log in logs if not joins(log.head)]
    return [replace(run, logs=tuple(sorted(own, key=_reach, reverse=True))) for run, own in joined.items()] + alone


def _reach(log: ParsedFile) -> tuple[int, int]:
    return log.history.last_step, len(log.history.closings)


def _branch_of(log: ParsedFile, runs: list[RunFiles]) -> RunFiles | None:
    """A log that begins late, and diverges from a run after an older checkpoint, has its beginning in that one."""
    others = (run for run in runs if log.history.checksums.family != run.head.history.checksums.family)
    branches = (RunFiles(run.members[older:], (log,)) for run in others for older in range(1, len(run.members)))
    return next((branch for branch in branches if _is_log_of(branch, log)), None)


def _is_log_of(run: RunFiles, log: ParsedFile) -> bool:
    ours, theirs = side_of(run.members), side_of([log])
    if log.found.output_folder in run.folders:  # where the side files may be another run's
        return match(ours, replace(theirs, arguments=Arguments()), Folder.SAME).may_merge
    return match(ours, theirs).may_merge


def _without_idle(runs: list[RunFiles]) -> list[RunFiles]:
    """A checkpoint saved before anything was logged is no run of its own, unless its folder has no other."""
    busy = {folder for run in runs if run.head.history for folder in run.folders}
    idle = {
        member.found.location if member.is_named else member.found.output_folder: RunFiles((member,))
        for run in runs
        if not run.head.history
        for member in run.members
        if member.is_named or member.found.output_folder not in busy
    }
    return [run for run in runs if run.head.history] + list(idle.values())
