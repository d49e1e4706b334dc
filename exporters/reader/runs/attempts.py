"""Gives each attempt, from a timed file or console output, to its training. `match` decides."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from exporters.matching.arguments import arguments_of
from exporters.matching.compare import ENOUGH_STEPS, compare
from exporters.matching.evidence import Checkpoint, Folder
from exporters.matching.index import MOST_CANDIDATES, SampleIndex
from exporters.matching.match import Judgement, match
from exporters.matching.rules import Verdict
from exporters.matching.side import Side
from exporters.reader.runs.chain import Chain, oldest_first
from exporters.reader.runs.files import Attempt, ParsedFile, RunFiles, side_of
from exporters.reader.sources.locations import Location, upwards
from exporters.support.wording import short_list

_WRITER = re.compile(r"tfevents\.\d+\.(?P<host_and_process>.+\.\d+)\.\d+(\.gz)?$")


class _Training:
    """A run, while its attempts are being gathered."""

    def __init__(self, run: RunFiles) -> None:
        self.run = run
        self.chain = Chain(run)
        params = {**run.side.params, **run.head.trial_params} if self.chain.saved else run.head.params
        self.arguments = arguments_of(params)
        self.attempts: list[Attempt] = []
        self.candidates: list[ParsedFile] = []  # the attempts that share a value with its state
        self.notices: list[str] = []

    def add(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        self.chain.add(attempt)
        self.arguments = self.arguments.filled_from(arguments_of(attempt.file.params))

    @property
    def side(self) -> Side:
        saved, points = self.chain.saved, self.chain.points
        histories = [saved, *(each.file.history for each in self.attempts if each.abandoned_at is None)]
        last_step, is_finished = max((history.final_step, history.is_finished) for history in histories)
        return Side(
            name=self.run.head.label,
            arguments=replace(self.run, attempts=tuple(self.attempts)).with_last_output_dir(self.arguments),
            last_step=last_step,
            is_finished=is_finished,
            has_summary=self.chain.outline.finished_at is not None,
            precision=points.precision,
            timings_vary=saved.timings_vary,
            family=self.run.head.history.checksums.family,
            points=lambda: replace(points, outline=self.chain.outline),
            keys={key for history in histories for key in history.origins},
            saved_step=saved.last_step,
            resumed_steps=lambda: self.resumed_steps,
        )

    @property
    def resumed_steps(self) -> list[int]:
        """The first steps of the attempts that are known to be its own."""
        return [*self._agreeing_first_steps, *(each.file.outline.first_step for each in self.attempts)]

    @cached_property
    def _agreeing_first_steps(self) -> list[int]:
        """Of the later attempts, which have not had their turn yet."""
        saved = self.chain.saved.points
        later = (file for file in self.candidates if file.outline.first_step > saved.outline.first_step)
        agreements = ((file.outline.first_step, compare(saved, file.history.points)) for file in later)
        return [step for step, each in agreements if each.informative_steps and each.differs_at != step]

    def checkpoint_before(self, file: ParsedFile, folder: Folder) -> Checkpoint:
        ours, theirs = self.chain.outline, file.outline
        interval = theirs.interval or ours.interval or ours.first_step
        reach = max([ours.last_step, *(each.file.outline.last_step for each in self.attempts)])
        if theirs.first_step <= interval + 1 or folder is Folder.DIFFERENT:
            return Checkpoint.NONE
        if theirs.first_step > reach + interval:
            return Checkpoint.KNOWN if self._lost_steps_before(file, folder) else Checkpoint.NONE
        if folder is Folder.SAME:
            return Checkpoint.KNOWN
        planned = {each.history.fields.get("max_steps") for each in (self.run.head, file)}
        if len(planned - {None}) > 1 or any(self._went_past(each, theirs.first_step) for each in self.attempts):
            return Checkpoint.NONE
        is_saved = theirs.first_step <= self.chain.saved.last_step
        is_known = theirs.first_step in self.resumed_steps if is_saved else None not in planned
        return Checkpoint.KNOWN if is_known else Checkpoint.POSSIBLE

    def _lost_steps_before(self, file: ParsedFile, folder: Folder) -> bool:
        """Whether a logger died, and this later attempt wrote to the very same output folder."""
        earlier = (each.file for each in self.attempts if 0 < each.file.first_time_ms < file.first_time_ms)
        is_beside = any(_output_folder(each) == _output_folder(file) for each in earlier)
        return is_beside and folder is Folder.SAME and self.chain.outline.finished_at is None

    def _went_past(self, attempt: Attempt, step: int) -> bool:
        """Whether it trained this step and the one before, and those were not trained again."""
        outline = attempt.file.outline
        stands = outline.finished_at is not None or step <= self.chain.saved.last_step
        survives = (attempt.abandoned_at is None or step < attempt.abandoned_at) and step not in self.resumed_steps
        return outline.first_step < step <= outline.last_step and stands and survives

    def finished(self) -> RunFiles:
        return replace(self.run, attempts=oldest_first(self.attempts), notices=(*self.run.notices, *self.notices))


Judgements = dict[_Training, Judgement]


class _Trainings:
    def __init__(self, runs: Iterable[RunFiles], files: list[ParsedFile]) -> None:
        self.all = [_Training(run) for run in runs]
        self._homes: dict[ParsedFile, _Training] = {}
        self._finished: dict[object, _Training] = {}  # by the process that finished it
        self._in_folder: defaultdict[Location, list[_Training]] = defaultdict(list)
        self._begun_in: defaultdict[Location, list[_Training]] = defaultdict(list)  # those without a state
        # For each file, how many values it shares with each training's state and with each other file.
        self._hits: defaultdict[ParsedFile, Counter[_Training | ParsedFile]] = defaultdict(Counter)
        index: SampleIndex[ParsedFile] = SampleIndex()
        for file in files:
            index.add(file, file.outline.samples, file.history.precision)
        for training in self.all:
            for folder in training.run.folders:
                self._in_folder[folder].append(training)
            saved = training.chain.saved
            for file, hits in index.hits(saved.in_order(), saved.precision).items():
                self._hits[file][training] = hits
                training.candidates.append(file)
        for other in files if len(files) > 1 else ():
            for file, hits in index.hits(other.history.in_order(), other.history.precision).items():
                self._hits[file][other] = self._hits[other][file] = max(hits, self._hits[file][other])

    def place(self, file: ParsedFile) -> None:
        outline = file.outline
        if outline.first_step == outline.last_step and (ended := self._finished.get(_process_and_end(file))):
            ended.add(Attempt(file, is_last_evaluation=True))
            return
        home, judged = self._find_home(file)
        if home is None and _doubts(file, judged):  # a job's event file may show what its console output does not
            by_copies = map(self._find_home, self._copies(file))
            certain = ((found, each) for found, each in by_copies if found and each[found].verdict >= Verdict.ATTEMPT)
            home, judged = next(certain, (home, judged))
        if home is not None:
            home.add(Attempt(file, _abandoned_at(judged[home])))
        elif file.is_named and not _adds_nothing(file, judged):
            home = self._begin_training(file, judged)
        else:
            for training, doubt in _doubts(file, judged).items():
                training.notices.append(f"left out {file.label}, which may be of this training: {doubt}")
            return
        self._homes[file] = home
        if outline.finished_at is not None and _WRITER.search(file.found.location.name):
            self._finished[_process_and_end(file)] = home

    def _find_home(self, file: ParsedFile) -> tuple[_Training | None, Judgements]:
        judged = self._judge(file, self._candidates(file))
        if all(each.verdict < Verdict.ATTEMPT for each in judged.values()):
            judged |= self._judge_as_resume(file)
        return _choose(file, judged), judged

    def _copies(self, file: ParsedFile) -> list[ParsedFile]:
        """The other files that hold the same attempt."""
        others = (each for each in self._hits[file] if isinstance(each, ParsedFile) and each is not file)
        alike = (each for each in others if each.outline.first_step == file.outline.first_step)
        same = (each for each in alike if match(side_of([each]), side_of([file])).verdict is Verdict.SAME)
        return [each for each in same if each.history.closings or not file.history.closings]

    def _begin_training(self, file: ParsedFile, judged: Judgements) -> _Training:
        training = _Training(RunFiles((file,)))
        if doubts := _doubts(file, judged):
            others = short_list(each.run.head.label for each in doubts)
            doubt = next(iter(doubts.values()))
            training.notices.append(f"a separate run, though it may be of the training in {others}: {doubt}")
        elif file.outline.begins_late and self.all:
            training.notices.append(f"a separate run from step {file.outline.first_step}: no source leads up to it")
        training.add(Attempt(file))
        self.all.append(training)
        self._begun_in[_output_folder(file)].append(training)
        return training

    def _candidates(self, file: ParsedFile) -> list[_Training]:
        hits: Counter[_Training] = Counter()
        for owner, count in self._hits[file].items():
            if training := owner if isinstance(owner, _Training) else self._homes.get(owner):
                hits[training] = max(hits[training], count)
        likeliest = [training for training, _ in hits.most_common(MOST_CANDIDATES)]
        return list(dict.fromkeys([*likeliest, *self._in_folder.get(_output_folder(file), ())]))

    def _judge(self, file: ParsedFile, trainings: Iterable[_Training]) -> Judgements:
        return {each: match(each.side, side_of([file]), self._location(each, file)) for each in trainings}

    def _judge_as_resume(self, file: ParsedFile) -> Judgements:
        """An attempt that shares no value with any training may still have begun at a checkpoint of one."""
        judged = {}
        is_fresh_start = file.outline.interval is not None and not file.outline.begins_late
        beside = self._begun_in[_output_folder(file)] + self._in_folder.get(_output_folder(file), [])
        for training in () if is_fresh_start else (file.history.format.has_wall_clock and beside) or self.all:
            location = self._location(training, file)
            folder = location.or_else(training.arguments, file.arguments)
            if (checkpoint := training.checkpoint_before(file, folder)) is not Checkpoint.NONE:
                judged[training] = match(training.side, side_of([file]), location, checkpoint)
        return judged

    def _location(self, training: _Training, file: ParsedFile) -> Folder:
        """Whether a timed file lies in the training's output folder, or in another's."""
        if file.history.format.has_wall_clock:
            if any(each.found.location == file.found.location for each in training.run.files):
                return Folder.SAME
            folders, own = training.run.folders if training.chain.saved else set(), _output_folder(file)
            if not folders.isdisjoint(upwards(file.found.location)):
                return Folder.SAME
            if own in self._in_folder and folders and not any(own in upwards(folder) for folder in folders):
                return Folder.DIFFERENT
        return Folder.UNKNOWN


def with_attempts(runs: list[RunFiles], files: list[ParsedFile]) -> list[RunFiles]:
    """A file that the user named, and that is of no run, makes a run of its own."""
    idle = [RunFiles((file,)) for file in files if not file.history and file.is_named]
    files = [file for file in files if file.history]
    if not files:
        return runs + idle
    trainings = _Trainings(runs, files)
    for file in sorted(files, key=_order_of_placing):
        trainings.place(file)
    return [each.finished() for each in trainings.all] + idle


def _order_of_placing(file: ParsedFile) -> tuple[object, ...]:
    """Each attempt after the one that it resumes. Of the copies of one attempt, the first names the run."""
    outline, digits = file.outline, file.history.precision.relative
    is_finished, age = outline.finished_at is not None, file.first_time_ms or file.modified
    return outline.first_step, outline.interval is None, not file.is_named, digits, is_finished, age, file.label


def _choose(file: ParsedFile, judged: Judgements) -> _Training | None:
    """The best candidate. None if there is a rival, unless the choice between them changes no point."""

    def rank(training: _Training) -> tuple[object, ...]:
        verdict, evidence = judged[training].verdict, judged[training].evidence
        shared = evidence.is_same_process, evidence.agreement.informative_steps
        return verdict, shared, evidence.folder is Folder.SAME, _closeness(file, training)

    best = max(_fitting(file, judged), key=rank, default=None)
    if best is None:
        return None
    evidence = judged[best].evidence
    rivals = [each for each in judged if each is not best and rank(each) == rank(best)]
    if not evidence.agreement.informative_steps and evidence.folder is not Folder.SAME:
        rivals = [each for each in judged if each is not best and judged[each].verdict is not Verdict.OTHER]
    is_abandoned = all(judged[each].evidence.differs_from_saved for each in (best, *rivals))
    # Two branches of a training share the attempt that they began with.
    return best if not rivals or is_abandoned or evidence.is_same_process else None


def _fitting(file: ParsedFile, judged: Judgements) -> list[_Training]:
    """The trainings that a file could join. One that a search came across needs more evidence than a named one."""
    least = Verdict.COMPATIBLE if file.is_named else Verdict.ATTEMPT
    return [training for training, each in judged.items() if each.verdict >= least]


def _adds_nothing(file: ParsedFile, judged: Judgements) -> bool:
    """True if the file is the beginning of a training that it could be merged with."""
    return any(
        each.may_merge and file.outline.last_step <= training.chain.outline.last_step and not file.history.closings
        for training, each in judged.items()
    )


def _abandoned_at(judgement: Judgement) -> int | None:
    """The step from which the saved history is not this attempt's."""
    evidence = judgement.evidence
    is_the_end = judgement.may_merge and evidence.theirs.is_finished and not evidence.ours.is_finished
    return evidence.differs_at if evidence.differs_from_saved and not is_the_end else None


def _doubts(file: ParsedFile, judged: Judgements) -> dict[_Training, str]:
    """The trainings that a file may be of, though it joined none, each with the reason."""
    if fitting := _fitting(file, judged):
        return dict.fromkeys(fitting, "it fits several trainings, and nothing says which")
    return {
        training: each.reason
        for training, each in judged.items()
        if each.verdict is not Verdict.OTHER or _diverges_late(each)
    }


def _diverges_late(judgement: Judgement) -> bool:
    """True if an unfinished attempt with the same arguments agrees for long, as an abandoned one would."""
    evidence = judgement.evidence
    may_be_abandoned = not (evidence.other_arguments or evidence.theirs.is_finished) and evidence.differs
    return may_be_abandoned and evidence.agreement.informative_steps >= ENOUGH_STEPS


def _closeness(file: ParsedFile, training: _Training) -> int:
    """How many folders a timed file's path shares with the training's. Console output is saved anywhere."""
    shared = set(upwards(file.found.location)) & set(upwards(training.run.head.found.location))
    return len(shared) if file.history.format.has_wall_clock else 0


def _output_folder(file: ParsedFile) -> Location:
    """By default the Trainer writes an event file to `output_dir/runs/DATE_HOST`."""
    folder = file.found.location.parent
    return next((each.parent for each in (folder, folder.parent) if each.name == "runs"), folder)


def _process_and_end(file: ParsedFile) -> object:
    """The callback closes its file when training ends, so the same process opens another for a last evaluation."""
    location = file.found.location
    writer = _WRITER.search(location.name)
    return location.parent, writer and writer["host_and_process"], file.outline.last_step
