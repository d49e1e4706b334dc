"""A run as one backend should hold it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from exporters.backends.common import numbered
from exporters.backends.contract import Backend, StoredRun
from exporters.model import AXIS_KEYS, Entry, Run
from exporters.replay.compare import Difference, SeriesKey, collect, differences
from exporters.replay.identity import continues, is_within, state_marks
from exporters.replay.record import Ledger
from exporters.streams import distinct, keeping


class View:
    def __init__(self, run: Run, backend: Backend, ledger: Ledger) -> None:
        self.run, self.backend, self.ledger = run, backend, ledger
        self.names, self.renamed = self._choose_names()
        self.axes = {self.names[key] for key in AXIS_KEYS.values() if key in run.metrics}
        self.derived = {self.names[key] for key, origin in run.metrics.items() if not origin}
        ours = run.fingerprint
        # The source and the tracker are the same run by their losses only: one side is from a log.
        self.mixed = not (continues(ours, ledger) or is_within(ours, ledger))
        # Closing entries that an earlier leg left in the tracker.
        self.foreign_steps = {step for mark, step in ledger.closings.items() if mark not in ours.closing_checksums}

    def _choose_names(self) -> tuple[dict[str, str], list[str]]:
        """Names in the record never change. After them, a key that is legal as it is keeps its name."""
        names = dict(self.ledger.names)
        taken = set(names.values())
        usual = {key: self.backend.metric_name(key, ()) for key in self.run.metrics if key not in names}
        for key in sorted(usual, key=lambda key: (usual[key] != key, key)):
            names[key] = numbered(self.backend.metric_name(key, taken), taken)
            taken.add(names[key])
        return names, [f"{key} as {names[key]}" for key in usual if names[key] != usual[key]]

    def entries(self) -> Iterator[Entry]:
        """One for each entry of the run, though it may be left with no values."""
        run, backend = self.run, self.backend
        rename = lru_cache(256)(lambda keys: tuple(self.names[key] for key in keys))
        drop_text = bool(run.stats.last_text) and not backend.capabilities.holds_text
        from_state = len(state_marks(run)) // 4
        # Where the tracker has a state file's entries and we have only the log's, the state's win.
        superseded_to = self.ledger.state_step if len(self.ledger.marks) > 4 * from_state else -1
        position = 0
        for entry in run.entries if backend.capabilities.keeps_rows else distinct(run.entries, run.stats.revisited):
            position += not entry.closing
            if position > from_state and entry.step <= superseded_to:
                entry = keeping(entry, [key in ("loss", "learning_rate") for key in entry.keys])
            if drop_text:
                entry = keeping(entry, [not isinstance(value, str) for value in entry.values])
            yield Entry(entry.step, entry.time_ms, rename(entry.keys), *entry[3:])

    def compare(self, stored: StoredRun) -> tuple[dict[SeriesKey, Difference], int]:
        """Reads the tracker's points. Returns what differs, and how many of the source's values were compared."""
        held_as = self.backend.stored_value
        wanted = collect(
            (name, entry.step, held_as(name, value))
            for entry in self.entries()
            for name, value in zip(entry.keys, entry.values)
        )
        names = {name for name, _ in wanted}
        held = collect(point for point in self.backend.read(stored) if point[0] in names)
        compared = sum(len(series.steps) for (name, _), series in wanted.items() if name not in self.derived)
        return differences(wanted, held, self.mixed or self.ledger.mixed), compared

    def missing(self, found: dict[SeriesKey, Difference]) -> Iterator[Entry]:
        """Like `entries`, with only the values that `compare` did not find."""
        flags = {key: iter(difference.missing) for key, difference in found.items()}
        held_as, nothing = self.backend.stored_value, iter(())
        for entry in self.entries():
            mask = [
                next(flags.get((name, isinstance(held_as(name, value), str)), nothing), False)
                for name, value in zip(entry.keys, entry.values)
            ]
            if self.backend.capabilities.keeps_rows and any(mask):
                mask = [flag or name in self.axes for flag, name in zip(mask, entry.keys)]
            yield keeping(entry, mask)
