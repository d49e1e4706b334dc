"""The keywords of the Python API: which function takes which, and how each is checked.

A new keyword is a line in one of the `Keywords` classes, a field of `Options`, a line in `export`'s docstring, and a
flag of the command.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial, wraps
from numbers import Integral, Real
from pathlib import Path, PurePath
from pickle import PickleError
from typing import Annotated, Any, Protocol, TypedDict, TypeVar, get_args

from exporters.entries.renaming import TRL
from exporters.entries.selection import Selection
from exporters.errors import UsageError
from exporters.measuring.cutoff import Cutoff
from exporters.measuring.measures import Measure
from exporters.measuring.requirements import thresholds_in
from exporters.reader.formats.side_files import to_strict_json
from exporters.reader.limits import MAX_NAME_LENGTH, Malformed
from exporters.reader.objects import as_location
from exporters.reader.sources.locations import Location
from exporters.support.redact import scrub
from exporters.support.wording import cause, short_list
from exporters.trainer import AXIS_CHOICES, AXIS_NAMES


class _State(Protocol):
    @property
    def log_history(self) -> Any: ...


class _Trainer(Protocol):
    @property
    def state(self) -> _State: ...


Source = str | os.PathLike[str] | _Trainer | _State | Mapping[str, Any] | Sequence[Mapping[str, Any]]
Sources = Source | Iterable[Source]
Progress = Callable[[str, int, int], None]  # the stage, and how much of how much is done

Texts = str | Iterable[str] | None
Time = datetime | str | None


class _ContentKeywords(TypedDict, total=False):
    name: str | None
    name_format: str | None
    include: Texts
    exclude: Texts
    rename: Texts | Mapping[str, str]
    params: Mapping[str, Any] | None


class ReadKeywords(_ContentKeywords, total=False):
    select: Texts
    skip: Texts
    ignore: Texts
    since: Time
    skip_unfinished: bool
    salvage: bool
    start_time: Time
    end_time: Time
    progress: Progress | None


class _RequirementKeywords(TypedDict, total=False):
    require: Texts
    baseline: Source | None


class _TrackerKeywords(TypedDict, total=False):
    project: str | None
    experiment: str | None
    group: str | None
    tags: Mapping[str, str] | None
    group_format: str | None
    tag_formats: Mapping[str, str] | None
    metrics: Texts
    x_axis: str | None
    timeout: float
    options: Mapping[str, str] | None


class _WritingKeywords(TypedDict, total=False):
    repair: bool
    attach: Texts
    completions: bool
    dry_run: bool
    verify: bool
    ci: bool


class InspectKeywords(ReadKeywords, _RequirementKeywords, total=False):
    metrics: Texts
    sort: str | None
    descending: bool
    ci: bool
    at: str | None


class VerifyKeywords(ReadKeywords, _RequirementKeywords, _TrackerKeywords, total=False):
    jobs: int | None
    baseline_run: str | None
    publish_failed: bool


class ExportKeywords(VerifyKeywords, _WritingKeywords, total=False):
    new_run: bool
    replace: bool


class PlotKeywords(ReadKeywords, total=False):
    metrics: Texts
    x_axis: str | None
    smooth: float | None


class RemoveKeywords(VerifyKeywords, total=False):
    dry_run: bool


class CallbackKeywords(_ContentKeywords, _TrackerKeywords, _WritingKeywords, total=False):
    pass


_Function = TypeVar("_Function", bound=Callable[..., Any])


def takes(keywords: type) -> Callable[[_Function], _Function]:
    """Spells out a function's `**keywords` for `help()`, and makes it raise UsageError for any other."""

    def decorate(function: Any) -> Any:
        written = inspect.signature(function)
        *own, _ = written.parameters.values()
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_shown_default(name), annotation=annotation)
            for name, annotation in keywords.__annotations__.items()
        ]
        signature = written.replace(parameters=[*own, *shared])

        @wraps(function)
        def call(*arguments: Any, **given: Any) -> Any:
            if unknown := sorted(given.keys() - signature.parameters.keys()):
                from difflib import get_close_matches

                close = get_close_matches(unknown[0], signature.parameters, n=1)
                raise UsageError(
                    f"unknown option: {short_list(unknown)}" + (f"; did you mean {close[0]}?" if close else "")
                )
            return function(*arguments, **given)

        call.__signature__ = signature  # type: ignore[attr-defined]
        call.__annotations__ = function.__annotations__ | keywords.__annotations__
        del call.__annotations__["keywords"]
        return call

    return decorate


def _shown_default(keyword: str) -> object:
    """The default that `help()` shows: None in place of an empty list or mapping."""
    default = getattr(Options, keyword, None)
    return None if default == () else default


# Each check takes a keyword and the caller's value, and returns the value to hold. A value may be a secret, so the
# messages name only its type.


def _wrong_type(keyword: str, wanted: str, value: object) -> UsageError:
    return UsageError(f"{keyword} must be {wanted}, not {type(value).__name__}")


def _flag(keyword: str, value: Any) -> bool:
    if isinstance(value, Iterable) or value not in (0, 1):  # by equality, so that NumPy's booleans pass too
        raise _wrong_type(keyword, "True or False", value)
    return bool(value)


def _of_type(keyword: str, value: object, kind: Any, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise _wrong_type(keyword, wanted, value)
    return value


_text = partial(_of_type, kind=str, wanted="text")
_mapping = partial(_of_type, kind=Mapping, wanted="a mapping")


def _texts(keyword: str, value: Any) -> tuple[str, ...]:
    try:
        return tuple(map(os.fsdecode, [value] if isinstance(value, str | os.PathLike) else value))
    except TypeError:
        raise UsageError(f"{keyword} must be text or a path, or a list of them") from None


def _sources(keyword: str, value: Any) -> tuple[str | Location, ...]:
    if location := _copied(value):
        return (location,)
    several = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    try:
        return tuple(_copied(each) or os.fsdecode(each) for each in several)
    except TypeError:
        raise UsageError(
            f"{keyword} must be text or a path, a Trainer, its state or its history, or a list of them"
        ) from None


def _copied(source: object) -> Location | None:
    try:
        return as_location(source)
    except (TypeError, ValueError, AttributeError, RecursionError, PickleError) as error:
        raise UsageError(
            f"the {type(source).__name__} cannot be copied as the Trainer would save it: {cause(error)}"
        ) from None


def _inner_patterns(keyword: str, value: Any) -> tuple[str, ...]:
    patterns = _texts(keyword, value)
    if any(not each or PurePath(each).anchor or ".." in PurePath(each).parts for each in patterns):
        raise UsageError(f"{keyword} takes patterns inside the run's output folder, such as '*.json', without ..")
    return patterns


def _time(keyword: str, value: object) -> int:
    """The time in milliseconds since the Unix epoch."""
    if not isinstance(value, datetime | str):
        raise _wrong_type(keyword, "a datetime or ISO 8601 text", value)
    try:
        # Python 3.10 does not know the Z.
        parsed = datetime.fromisoformat(value.replace("Z", "+00:00")) if isinstance(value, str) else value
        if (milliseconds := round(parsed.timestamp() * 1000)) > 0:
            return milliseconds
    except (ValueError, OverflowError):
        pass
    raise UsageError(f"{value} is not an ISO 8601 time after 1970, such as 2025-03-01T12:00:00Z")


def _json_mapping(keyword: str, value: object) -> dict[str, Any]:
    try:
        return to_strict_json(_mapping(keyword, value))
    except Malformed as error:
        raise UsageError(f"{keyword} cannot be stored: {error}") from None


def _text_mapping(keyword: str, value: object) -> dict[str, str]:
    return {str(key): str(item) for key, item in _mapping(keyword, value).items()}


def _tags(keyword: str, value: object) -> dict[str, str]:
    return _json_mapping(keyword, _text_mapping(keyword, value))


def _label(keyword: str, value: object) -> str:
    return _tags(keyword, {keyword: _text(keyword, value)})[keyword]


def _axis(keyword: str, value: object) -> str:
    if not isinstance(value, str) or value not in AXIS_NAMES:
        raise UsageError(f"the x-axis is {AXIS_CHOICES}")
    return value


def _requirements(keyword: str, value: object) -> tuple[str, ...]:
    required = _texts(keyword, value)
    thresholds_in(required)
    return required


def _check_rename(rule: str) -> None:
    """Raises UsageError unless the rule is well formed and gives a name that a series may have."""
    old, _, new = rule.rpartition("=")
    if rule != TRL and not (old and new and old.count("*") == new.count("*") <= 1):
        raise UsageError(f"a rename is {TRL}, or OLD=NEW with either no * or one on each side")
    if new == "step" or len(new) > MAX_NAME_LENGTH or scrub(new) != new or not new.isprintable():
        raise UsageError("a series cannot be renamed to step, or to a very long, unprintable or secret-like name")


def _renames(keyword: str, value: object) -> tuple[str, ...]:
    rules = _texts(keyword, [f"{old}={new}" for old, new in value.items()] if isinstance(value, Mapping) else value)
    for rule in rules:
        _check_rename(rule)
    return rules


def _measure(keyword: str, value: object) -> Measure:
    return Measure.parse(_text(keyword, value))


def _measures(keyword: str, value: object) -> tuple[Measure, ...]:
    return tuple(map(Measure.parse, _texts(keyword, value)))


def _cutoff(keyword: str, value: object) -> Cutoff:
    return Cutoff.parse(_text(keyword, value))


def _count(keyword: str, value: Any) -> int:
    if _of_type(keyword, value, Integral, "a whole number") < 1:
        raise UsageError(f"{keyword} must be at least 1")
    return int(value)


def _timeout(keyword: str, value: Any) -> float:
    if not 0 < _of_type(keyword, value, Real, "a number of seconds") < 1e6:
        raise UsageError("the timeout must be above 0 and below a million seconds")
    return float(value)


def _weight(keyword: str, value: object) -> float:
    if not 0 <= (weight := float(_of_type(keyword, value, Real, "a number"))) < 1:
        raise UsageError(f"{keyword} is a weight from 0 to below 1")
    return weight


def _picture(keyword: str, value: object) -> Path:
    if (path := Path(_of_type(keyword, value, str | os.PathLike, "a path"))).suffix.lower() not in (
        ".png",
        ".svg",
        ".pdf",
    ):
        raise UsageError(f"{keyword} must end in .png, .svg or .pdf")
    return path


def _interval(keyword: str, value: Any) -> float:
    if not 0 <= _of_type(keyword, value, Real, "a number of seconds") < 1e6:
        raise UsageError("the interval must be 0 or more, and below a million seconds")
    return float(value)


def _callback(keyword: str, value: object) -> object:
    if value and not callable(value):
        raise _wrong_type(keyword, "a function", value)
    return value or None


def _event(keyword: str, value: object) -> object:
    if not (hasattr(value, "is_set") and hasattr(value, "wait")):  # multiprocessing's is no threading.Event
        raise _wrong_type(keyword, "a threading.Event", value)
    return value


@dataclass(frozen=True)
class Options:
    """A field for each keyword, with its check and its default. The docstrings in api.py say what they mean."""

    sources: Annotated[tuple[str | Location, ...], _sources] = ()
    name: Annotated[str | None, _text] = None
    name_format: Annotated[str | None, _text] = None
    select: Annotated[tuple[str, ...], _texts] = ()
    skip: Annotated[tuple[str, ...], _texts] = ()
    ignore: Annotated[tuple[str, ...], _texts] = ()
    since: Annotated[int | None, _time] = None
    skip_unfinished: Annotated[bool, _flag] = False
    include: Annotated[tuple[str, ...], _texts] = ()
    exclude: Annotated[tuple[str, ...], _texts] = ()
    rename: Annotated[tuple[str, ...], _renames] = ()
    require: Annotated[tuple[str, ...], _requirements] = ()
    baseline: Annotated[tuple[str | Location, ...], _sources] = ()
    baseline_run: Annotated[str | None, _text] = None
    publish_failed: Annotated[bool, _flag] = False
    salvage: Annotated[bool, _flag] = False
    start_time: Annotated[int | None, _time] = None
    end_time: Annotated[int | None, _time] = None
    params: Annotated[Mapping[str, Any], _json_mapping] = field(default_factory=dict, repr=False)
    progress: Annotated[Progress | None, _callback] = field(default=None, repr=False)

    metrics: Annotated[tuple[Measure, ...], _measures] = ()
    sort: Annotated[Measure | None, _measure] = None
    descending: Annotated[bool, _flag] = False
    at: Annotated[Cutoff | None, _cutoff] = None

    output: Annotated[Path | None, _picture] = None
    smooth: Annotated[float | None, _weight] = None

    to: Annotated[tuple[str, ...], _texts] = ("tensorboard",)
    project: Annotated[str | None, _text] = None
    experiment: Annotated[str | None, _text] = None
    group: Annotated[str | None, _label] = None
    tags: Annotated[Mapping[str, str], _tags] = field(default_factory=dict, repr=False)
    group_format: Annotated[str | None, _text] = None
    tag_formats: Annotated[Mapping[str, str], _tags] = field(default_factory=dict, repr=False)
    x_axis: Annotated[str | None, _axis] = None
    jobs: Annotated[int | None, _count] = None
    timeout: Annotated[float, _timeout] = 60.0
    options: Annotated[Mapping[str, str], _text_mapping] = field(default_factory=dict, repr=False)

    new_run: Annotated[bool, _flag] = False
    replace: Annotated[bool, _flag] = False
    attach: Annotated[tuple[str, ...], _inner_patterns] = ()
    completions: Annotated[bool, _flag] = False
    repair: Annotated[bool, _flag] = False
    dry_run: Annotated[bool, _flag] = False
    verify: Annotated[bool, _flag] = False
    ci: Annotated[bool, _flag] = False

    stop: Annotated[Any, _event] = field(default=None, repr=False)
    interval: Annotated[float, _interval] = 2.0

    @property
    def selection(self) -> Selection:
        return Selection(
            self.include,
            self.exclude,
            self.rename,
            tuple(each.text for each in self.metrics),
            completions=self.completions,
        )

    @classmethod
    def checked(cls, keywords: Mapping[str, Any]) -> "Options":
        """Checks the keywords and makes options of them. None stands for the default."""
        given = {keyword: value for keyword, value in keywords.items() if value is not None}
        return cls(**{keyword: _CHECKS[keyword](keyword, value) for keyword, value in given.items()})

    def __post_init__(self) -> None:
        if self.start_time and self.end_time and self.end_time <= self.start_time:
            raise UsageError("the end time must be after the start time")
        if self.baseline and self.baseline_run:
            raise UsageError("baseline_run takes the place of baseline, so give only one of them")
        if any(each.has_baseline for each in thresholds_in(self.require)) != bool(self.baseline or self.baseline_run):
            raise UsageError("a baseline and a requirement such as 'reward>=baseline' go together; give both")
        if self.descending and not self.sort:
            raise UsageError("descending needs a measure to sort by")
        if self.project and self.experiment and self.project != self.experiment:
            raise UsageError("experiment is another word for project, so give only one of them")
        if self.new_run and self.replace:
            raise UsageError("new_run keeps the earlier copies and replace removes them, so give only one of them")
        formatted = {*self.tag_formats, *(["group"] if self.group_format else [])}
        if twice := formatted & {*self.tags, *(["group"] if self.group else [])}:
            raise UsageError(f"{short_list(sorted(twice))} has both a text and a format, so give only one of them")
        if self.group and self.tags.get("group", self.group) != self.group:
            raise UsageError("the group and the tag group differ, so give only one of them")


_CHECKS = {keyword: get_args(annotation)[1] for keyword, annotation in inspect.get_annotations(Options).items()}
