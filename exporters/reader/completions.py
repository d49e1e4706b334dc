"""Makes one table of the text that TRL sampled, from a few of its files `completions/completions_STEP.parquet`."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from math import isclose
from typing import Any

from exporters.errors import SourceError
from exporters.model import Cell, Completions, Run, Table
from exporters.reader.attachments import file_in, packed, unpacked, way_out
from exporters.reader.formats.completions_file import ADVANTAGE, TEXTS, Batch, read_batch
from exporters.reader.limits import Malformed
from exporters.reader.sources.failures import Missing, retrying
from exporters.reader.sources.locations import Location
from exporters.support.checksums import common_start
from exporters.support.wording import short_list

MOST_STEPS = 100
_FOLDER = "completions"
_FILE = re.compile(r"completions_([0-9]+)\.parquet")
_MOST_BYTES = 256 << 20  # of one file, which is read whole
_MEAN_REWARD = re.compile(r"rewards/(.+)/mean")
_TOLERANCE = 2e-3  # console output has four digits
_OF_ANOTHER = "they may be another training's"


def with_completions(runs: Sequence[Run]) -> list[Run]:
    """Gives the means to read its completions to each run that may have some. Nothing is read yet."""
    by_folder = defaultdict(list)
    for run in runs:
        if run.folder is not None and run.has_completions is not False:
            by_folder[run.folder].append(run)
    return [
        replace(run, completions=_Files(run.folder, _contested_steps(run, by_folder[run.folder])))
        if run.folder in by_folder
        else run
        for run in runs
    ]


def _contested_steps(run: Run, neighbours: list[Run]) -> frozenset[int]:
    """The steps that another training in the folder logged too, after the two histories parted."""
    steps: set[int] = set()
    for other in (each for each in neighbours if each is not run):
        shared = common_start(run.fingerprint.entry_checksums, other.fingerprint.entry_checksums).agreeing
        steps.update(set(run.stats.steps[shared:]).intersection(other.stats.steps[shared:]))
    return frozenset(steps)


@dataclass(frozen=True)
class _Files(Completions):
    folder: Location = field(repr=False)
    contested_steps: frozenset[int] = field(repr=False)
    filesystem: bytes | None = field(default=None, repr=False)  # after pickling; most exports never need it

    def __reduce__(self) -> tuple[Any, ...]:
        folder, filesystem = (self.folder, self.filesystem) if self.filesystem else packed(self.folder)
        return _Files, (folder, self.contested_steps, filesystem)

    def table(self, run: Run, notices: list[str], alive: Callable[[], None]) -> Table | None:
        folder = unpacked(self.folder, self.filesystem)
        logged = {*run.stats.steps, *run.stats.closing_steps}
        files = {step: file for step, file in _listed(folder) if step in logged}
        if not files:
            return None
        if not find_spec("pyarrow"):
            raise SourceError(folder.label, "pyarrow is missing; install the extra trainer-replay[completions]")
        rewards = _LoggedRewards(run, spread(sorted(files), MOST_STEPS), self.contested_steps)
        batches: dict[int, Batch] = {}
        left_out: defaultdict[str, list[str]] = defaultdict(list)
        for step in rewards.steps:
            alive()
            try:
                batch = read_batch(_content(folder, files[step]))
                if not rewards.fit(step, batch.means):
                    raise Malformed(_OF_ANOTHER)
                batches[step] = batch
            except Malformed as reason:
                left_out[str(reason)].append(files[step].name)
        notices += (f"completions are left out, since {why}: {short_list(names)}" for why, names in left_out.items())
        if any(batch.has_secrets for batch in batches.values()):
            notices.append("withheld what looks like a secret in the completions")
        return _joined(batches) if batches else None


def spread(steps: Sequence[int], most: int) -> Sequence[int]:
    """At most so many of the steps, evenly spaced, with the first and the last."""
    if len(steps) <= most:
        return steps
    return [steps[number * (len(steps) - 1) // (most - 1)] for number in range(most)]


def _listed(folder: Location) -> Iterator[tuple[int, Location]]:
    inner = folder.child(_FOLDER)
    if refusal := way_out(folder, inner):
        raise SourceError(inner.label, refusal)
    try:
        children = retrying(inner, inner.children)
    except Missing:
        return
    for child, is_folder in children:
        if (named := _FILE.fullmatch(child.name)) and not is_folder:
            yield int(named[1]), child


def _content(folder: Location, location: Location) -> bytes:
    file = file_in(folder, f"{_FOLDER}/{location.name}", location)
    if file.refusal:  # which may be a failed look-up, so a table without the file must not replace one with it
        raise SourceError(location.label, file.refusal)

    def read() -> bytes:
        content = bytearray()
        for chunk in file.chunks():
            content += chunk
            if len(content) > _MOST_BYTES:
                break
        return bytes(content)

    if len(content := retrying(location, read)) > _MOST_BYTES:
        raise Malformed(f"their files have more than {_MOST_BYTES >> 20} MB")
    return content


class _LoggedRewards:
    """Tells a run's own files by the mean rewards that it logged. A later training overwrites the files."""

    def __init__(self, run: Run, steps: Sequence[int], contested_steps: Collection[int]) -> None:
        self.steps, self._contested_steps = steps, contested_steps
        self._means: dict[int, dict[str, float]] = {}
        self._evaluated: set[int] = set()  # an evaluation overwrites the step's file with its own rows
        self._logged = set(run.stats.steps)
        generations = run.params.get("steps_per_generation"), run.params.get("gradient_accumulation_steps")
        numbers = [each for each in generations if isinstance(each, int)]
        self._generates_once_a_step = len(numbers) < 2 or numbers[0] >= numbers[1]
        wanted = set(steps)
        for entry in (each for each in run.entries if each.step in wanted):
            for key, value in entry.metrics.items():
                if key.startswith(("eval_", "test_")):
                    self._evaluated.add(entry.step)
                elif (named := _MEAN_REWARD.fullmatch(key)) and not isinstance(value, str):
                    self._means.setdefault(entry.step, {})[named[1]] = value

    def fit(self, step: int, means: Mapping[str, float | None]) -> bool:
        """False if a file with these means is another training's, or may be that of one in the same folder."""
        logged = self._means.get(step, {})
        if not logged.keys() <= means.keys():
            return False
        pairs = [(mean, logged[name]) for name, mean in means.items() if name in logged and mean is not None]
        if pairs and all(isclose(*pair, rel_tol=_TOLERANCE, abs_tol=1e-5) for pair in pairs):
            return True
        # A file has the last batch alone, and the log the mean of all since the last entry.
        is_one_batch = self._generates_once_a_step and (step == 1 or step - 1 in self._logged)
        is_disproved = bool(pairs) and is_one_batch and step not in self._evaluated
        return not (is_disproved or step in self._contested_steps)


def _joined(batches: Mapping[int, Batch]) -> Table:
    names = dict.fromkeys(name for batch in batches.values() for row in batch.rows for name in row)
    rewards = [name for name in names if name not in (*TEXTS, ADVANTAGE)]
    columns = (*TEXTS, *rewards, *([ADVANTAGE] if ADVANTAGE in names else []))
    rows: list[tuple[Cell, ...]] = [
        (step, *map(row.get, columns)) for step, batch in batches.items() for row in batch.rows
    ]
    return Table(("step", *columns), rows)
