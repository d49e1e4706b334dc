"""Decides which states and logs are one run. Checksums find the candidates, and `matching.rules` decides."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from exporters.matching.arguments import Arguments, Folder, differing_traits
from exporters.matching.compare import ENOUGH_STEPS, Agreement, Timing, compare
from exporters.matching.points import Outline
from exporters.matching.rules import Evidence, Verdict, judge
from exporters.reader.history import History
from exporters.reader.runs.attempts import with_attempts
from exporters.reader.runs.files import ParsedFile, RunFiles


def group(files: Iterable[ParsedFile], side_logs: Iterable[ParsedFile]) -> list[RunFiles]:
    """`side_logs` lie beside a file that the user named: they may join its run, but make none of their own."""
    files = list(files)
    primary = [file for file in files if not file.history.format.is_secondary]
    primary.sort(key=lambda file: file.progress, reverse=True)
    states = _by_history([file for file in primary if not file.history.format.is_appended])
    logs = _by_history([file for file in primary if file.history.format.is_appended])
    runs = _with_logs(states, logs, side_logs)
    return _without_idle(with_attempts(runs, [file for file in files if file.history.format.is_secondary]))


def _by_history(files: list[ParsedFile]) -> list[RunFiles]:
    """Looks a history up by its last checksum, so that a sweep whose runs start alike is not compared in pairs."""
    lengths: defaultdict[str, set[int]] = defaultdict(set)
    for file in files:
        lengths[file.history.checksums.family].add(len(file.history))
    passing: defaultdict[object, list[list[ParsedFile]]] = defaultdict(list)
    runs = []
    for file in files:
        checksums = file.history.checksums
        matches = [run for run in passing[checksums.key_of_first(len(file.history))] if _begins(file, run)]
        if matches:
            nearby = (run for run in matches for each in run if each.found.output_folder == file.found.output_folder)
            next(nearby, matches[0]).append(file)
            continue
        runs.append([file])
        for length in lengths[checksums.family]:
            if length <= len(file.history):
                passing[checksums.key_of_first(length)].append(runs[-1])
    return [RunFiles(tuple(members)) for members in runs]


def _begins(file: ParsedFile, members: list[ParsedFile]) -> bool:
    head, history = members[0], file.history
    if not history.checksums.begins(head.history.checksums):
        return False
    ours, theirs = _runtimes(head.history), _runtimes(history)
    summaries_differ = any(ours[step].isdisjoint(theirs[step]) for step in ours.keys() & theirs.keys())
    shared = min(len(history), ENOUGH_STEPS)
    evidence = Evidence(
        Agreement(last_step=history.last_step, informative_steps=shared, summaries_differ=summaries_differ),
        Outline(last_step=head.history.last_step),
        Outline(last_step=history.last_step),
        differing_traits(RunFiles(tuple(members)).traits, file.traits, len(history)),
        Arguments(head.params).folder(Arguments(file.params)) if summaries_differ else Folder.UNKNOWN,
    )
    return judge(evidence, head.label, file.label).verdict is not Verdict.OTHER


def _runtimes(history: History) -> dict[int, set[object]]:
    """Of its summaries, by step."""
    runtimes: defaultdict[int, set[object]] = defaultdict(set)
    for entry in (closing.entry for closing in history.closings if closing.entry.summary):
        runtimes[entry.step].add(entry.metrics.get("train_runtime"))
    return dict(runtimes)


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
    # Any rank may have written a log's line, and each has timings of its own.
    found = compare(run.head.history.points, log.history.points)
    agreement = replace(found, timing=Timing.UNKNOWN, timing_differs_at=None, summaries_differ=False)
    if log.found.output_folder in run.folders:
        evidence = Evidence(agreement, run.head.outline, log.outline, folder=Folder.SAME)
    else:
        traits = differing_traits(run.traits, log.traits, agreement.informative_steps)
        evidence = Evidence(agreement, run.head.outline, log.outline, traits)
    return judge(evidence, run.head.label, log.label).verdict in (Verdict.SAME, Verdict.PROBABLY_SAME)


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
