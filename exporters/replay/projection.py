"""A run as one tracker should hold it: under that tracker's names, and without what it cannot hold."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache

from exporters.backends import numbered, sectioned
from exporters.backends.contract import Backend, Point
from exporters.entries.streams import distinct, keeping
from exporters.model import Entry, Run, make_entry
from exporters.support.redact import HIDDEN, scrub_for_identity
from exporters.trainer import AXIS_KEYS, SUMMARY_KEYS, training_keys


class ProjectedRun:
    def __init__(
        self,
        run: Run,
        backend: Backend,
        recorded_names: Mapping[str, str],
        prefix: str = "",
        held: Collection[str] = (),
        is_new: bool = False,
    ) -> None:
        self.run, self.backend = run, backend
        # A run that has its other scalars under a Trainer's names, as earlier releases gave them, goes on that way.
        keeps_tags = is_new or any(key == name != backend.metric_name(key, ()) for key, name in recorded_names.items())
        self._tags = run.other_scalars if keeps_tags else frozenset()
        recorded_names = {**_names_once_withheld(run, recorded_names), **recorded_names}
        recorded_names |= _names_no_longer_given(run, backend, recorded_names, held)
        self._usual_names = {key: self._new_name(key, ()) for key in run.stats.keys if key not in recorded_names}
        self._bare_names = self._choose_names(recorded_names)
        self.names = {key: prefix + name for key, name in self._bare_names.items()}
        self.wanted = {self.names[key] for key in run.metrics}
        self.axes = {self.names[key] for key in AXIS_KEYS.values() if key in run.metrics}
        self.derived = {self.names[key] for key, origin in run.metrics.items() if not origin}
        self._prefix = prefix

    @cached_property
    def main_series(self) -> str | None:
        """One that every kind of file has, with one value for each logged step."""
        trained = [key for key in self.run.stats.keys if training_keys((key,)) and key not in SUMMARY_KEYS]
        return self.names.get("loss" if "loss" in trained else next(iter(trained), ""))

    def name_of(self, key: str) -> str:
        """The tracker's name for a series, even one that the source lacks."""
        return self.names.get(key) or self._prefix + self._new_name(key, ())

    def _new_name(self, key: str, taken: Collection[str]) -> str:
        return self.backend.scalar_name(key, taken) if key in self._tags else self.backend.metric_name(key, taken)

    def _choose_names(self, recorded: Mapping[str, str]) -> dict[str, str]:
        """Recorded names never change. Then legal keys keep theirs, and the others take turns as they first appear."""
        names = dict(recorded)
        taken = set(names.values())
        for key in sorted(self._usual_names, key=lambda key: not _is_plain(key, self._usual_names[key])):
            names[key] = numbered(self._new_name(key, taken), taken)
            taken.add(names[key])
        return names

    @property
    def newly_renamed(self) -> dict[str, str]:
        """The series that get another name than usual, because theirs was taken."""
        usual, bare = self._usual_names, self._bare_names
        return {key: self.names[key] for key in self.run.metrics if key in usual and bare[key] != usual[key]}

    @property
    def names_to_record(self) -> dict[str, str]:
        names = {key: self._bare_names[key] for key in self.run.metrics}
        tags = {key: name for key, name in names.items() if key in self._tags}
        return unusual_names(names) | {
            key: name for key, name in tags.items() if name != self.backend.metric_name(key, ())
        }

    def entries(self) -> Iterator[Entry]:
        """One for each entry of the run, though it may be left with no values."""
        return self._project(self.run.entries)

    def unfiltered_entries(self) -> Iterator[Entry]:
        """With the series that a filter keeps out, since those can still show that a tracker's run is another one."""
        return self._project(self.run.unfiltered or self.run.entries)

    def closing_points(self) -> Iterator[Point]:
        for entry in self.run.stats.closing_news:
            for key, value in zip(entry.keys, entry.values):
                if key in self.run.metrics:
                    name = self.names[key]
                    yield Point(name, entry.step, self.backend.stored_value(name, value))

    def _project(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        stats, capabilities = self.run.stats, self.backend.capabilities
        rename = lru_cache(256)(lambda keys: tuple(self.names[key] for key in keys))
        drops_text = bool(stats.last_text) and not capabilities.holds_text
        known_keys = None
        for entry in entries if capabilities.keeps_rows else distinct(entries, stats.revisited):
            if drops_text:
                entry = keeping(entry, [not isinstance(value, str) for value in entry.values])
            step, time_ms, keys, values, summary, closing = entry
            if keys is not known_keys:
                known_keys, names = keys, rename(keys)
            yield make_entry((step, time_ms, names, values, summary, closing))


def unusual_names(names: Mapping[str, str]) -> dict[str, str]:
    """The names that differ from the tracker's usual ones, which the record has to remember."""
    return {key: name for key, name in names.items() if HIDDEN in key or not _is_plain(key, name)}


def _names_once_withheld(run: Run, recorded: Mapping[str, str]) -> dict[str, str]:
    """The first release took some ordinary names for secrets. Those series stay put, unless it merged two."""
    if not any(HIDDEN in key for key in recorded):
        return {}
    earlier_keys = {key: scrub_for_identity(key) for key in run.stats.keys}
    uses = Counter(earlier_keys.values())
    return {
        key: recorded[earlier] for key, earlier in earlier_keys.items() if earlier in recorded and uses[earlier] == 1
    }


def _names_no_longer_given(
    run: Run, backend: Backend, recorded: Mapping[str, str], held: Collection[str]
) -> dict[str, str]:
    """A series keeps the name that an earlier release or a live logger gave it, though a new one would get another."""
    unclaimed = {name for name in held if backend.metric_name(name, ()) != name} - set(recorded.values())
    if not unclaimed:
        return {}
    keys = [key for key in run.stats.keys if key not in recorded]
    names = {key: key for key in keys if key in unclaimed}
    by_usual_name = {backend.metric_name(name, ()): name for name in sorted(unclaimed - names.keys())}
    for key in keys:
        usual = backend.metric_name(key, ())
        if key not in names and usual != key and usual in by_usual_name:
            names[key] = by_usual_name.pop(usual)
    return names


def _is_plain(key: str, name: str) -> bool:
    return name in (key, sectioned(key))
