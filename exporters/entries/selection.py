"""What of a run the user chose to send. A run in a tracker remembers it."""

from dataclasses import astuple, dataclass, fields, replace

from exporters.entries.filters import apply_filters
from exporters.entries.renaming import with_renamed_series
from exporters.entries.scores import with_scores_of_its_series
from exporters.model import Run
from exporters.support.wording import shell_quote


@dataclass(frozen=True)
class Selection:
    """Each field is the option of its name."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    rename: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    completions: bool = False

    def __bool__(self) -> bool:
        return any(astuple(self))

    @property
    def has_filters(self) -> bool:
        return bool(self.include or self.exclude)

    def of(self, run: Run) -> Run:
        """The run with its series renamed, and then filtered."""
        run = apply_filters(with_renamed_series(run, self.rename), self.include, self.exclude)
        return with_scores_of_its_series(run)

    def filled_from(self, earlier: "Selection") -> "Selection":
        """A filter replaces all the earlier filters, and any other option its own earlier values.

        Measures add up, since a tracker cannot take one back, and it would go stale.
        """
        earlier = replace(earlier, include=(), exclude=()) if self.has_filters else earlier
        filled = Selection(*(getattr(self, each.name) or getattr(earlier, each.name) for each in fields(self)))
        return replace(filled, metrics=tuple(dict.fromkeys((*earlier.metrics, *self.metrics))))

    def flags_beyond(self, other: "Selection") -> list[str]:
        """As a command line spells the options that the other lacks."""
        flags = other._flags()
        return [flag for flag in self._flags() if flag not in flags]

    def _flags(self) -> list[str]:
        given = {"include": self.include, "exclude": self.exclude, "rename": self.rename, "metric": self.metrics}
        switches = ["--completions"] if self.completions else []
        return [f"--{flag} {shell_quote(value)}" for flag, values in given.items() for value in values] + switches
