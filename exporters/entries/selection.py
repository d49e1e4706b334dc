"""What of a run the user chose to send. A run in a tracker remembers it."""

from dataclasses import astuple, dataclass, fields, replace

from exporters.entries.filters import apply_filters
from exporters.entries.renaming import with_renamed_series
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
        return apply_filters(with_renamed_series(run, self.rename), self.include, self.exclude)

    def filled_from(self, earlier: "Selection") -> "Selection":
        """A filter replaces all the earlier filters, and any other option its own earlier values."""
        earlier = replace(earlier, include=(), exclude=()) if self.has_filters else earlier
        return Selection(*(getattr(self, each.name) or getattr(earlier, each.name) for each in fields(self)))

    def flags_beyond(self, other: "Selection") -> list[str]:
        """As a command line spells the options that the other lacks."""
        own = {each.name: getattr(self, each.name) for each in fields(self) if not getattr(other, each.name)}
        switches = ["--completions"] if own.pop("completions", False) else []
        return [f"--{name} {shell_quote(value)}" for name, values in own.items() for value in values] + switches
