"""Turns a logged JSON object into an entry: flat, sorted, and with a checksum that ignores its spelling."""

from __future__ import annotations

import copy
import math
import re
import struct
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from exporters.model import Value
from exporters.reader.limits import MAX_DEPTH, MAX_NAME_LENGTH, MAX_SERIES, TOO_DEEP, TOO_MANY_SERIES, Malformed
from exporters.support.redact import HIDDEN, DistinctNames, has_secret_name, scrub, scrub_for_identity
from exporters.trainer import as_number

_NUMERIC_TEXT = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*", re.ASCII)
_NO_NUMBER = re.compile(r"\s*(|-|n/?a|none|null)\s*", re.IGNORECASE)
_NEVER_TEXT = {"loss", "eval_loss", "learning_rate", "epoch"}  # a run is known by these
_PLAIN = {int, float}
_COUNTS = ("global_step", "max_steps", "best_global_step", "num_input_tokens_seen", "train_batch_size")
_MEASURES = ("epoch", "best_metric", "total_flos")

NO_STEP = "entries have no step and were put at the step of the entry before"
SAME_NAME = "nested values had the name of another metric and got the suffix _nested"
SECRET = "texts had the name or shape of a credential, which was replaced by ***"


class _Shape(NamedTuple):
    """The work that depends only on an entry's keys."""

    keys: tuple[str, ...]
    pick: Callable[[dict[str, Any]], tuple[Any, ...]]
    pack: Callable[..., bytes]
    checksum: int
    clean: bool


class Normalizer:
    def __init__(self, remarks: Counter[str], text_series: Iterable[str] = ()) -> None:
        self._text_series = set(text_series)  # in these, "7" is a text like the others
        self.origins: dict[str, str] = {}  # each series, with the key in the file that it came from
        self._remarks = remarks
        self._first: dict[str, Any] = {}
        self._names = DistinctNames()
        self._step: int | None = None
        self._count = 0
        self._registered: _Shape | None = None

    def __call__(self, logged: Any) -> tuple[int, dict[str, Value], tuple[str, ...], tuple[Value, ...], bytes]:
        """Returns the step, the flat metrics, the same as sorted keys and values, and the bytes to checksum."""
        self._count += 1
        if not isinstance(logged, dict):
            raise Malformed(f"entry {self._count} of its history is not an object")
        if self._count == 1:
            self._first = dict(logged)
        step = self._step = self._read_step(logged)
        shape = _shape(tuple(logged))
        values = shape.pick(logged)
        try:
            if not (shape.clean and _PLAIN.issuperset(map(type, values))):
                raise TypeError
            packed = shape.pack(step, shape.checksum, *values)
        except (TypeError, struct.error, OverflowError):
            logged = self._flatten(logged)
            shape = _shape(tuple(logged))
            values = shape.pick(logged)
            packed = _pack_with_texts(step, shape, values)
        if shape is not self._registered:
            self._registered = shape
            for key in shape.keys:
                self._register(key, key)
        return step, logged, shape.keys, values, packed

    def copy(self, remarks: Counter[str]) -> Normalizer:
        """A normalizer that goes on from here, and leaves this one as it is."""
        other = copy.copy(self)
        other.origins, other._remarks, other._names = dict(self.origins), remarks, copy.deepcopy(self._names)
        other._text_series = set(self._text_series)
        return other

    def first_entry_for_identity(self) -> bytes:
        """The first entry's bytes to checksum, in a form that better redaction does not change."""
        frozen, logged = _IdentityNormalizer(Counter()), dict(self._first)
        step = frozen._read_step(logged)
        flat = frozen._flatten(logged)
        shape = _shape(tuple(flat))
        return _pack_with_texts(step, shape, shape.pick(flat))

    def _text(self, text: str) -> str:
        return _clean(text)

    def _name(self, name: str) -> str:
        return self._names.give(name, _clean(name))

    def _read_step(self, logged: dict[str, Any]) -> int:
        step = logged.pop("step", None)
        if type(step) is int and 0 <= step < 2**63:
            return step
        if step is None:
            step = logged.get("global_step")
        if step is None:
            if self._step is None:
                raise Malformed(f"entry {self._count} of its history has no step")
            self._remarks[NO_STEP] += 1
            return self._step
        number: Any = _number(step) if isinstance(step, str) else step
        if type(number) not in _PLAIN or not 0 <= number < 2**63 or number != int(number):
            raise Malformed(f"the step of entry {self._count} is {step!r:.40}, not a whole number from 0 up")
        return int(number)

    def _flatten(self, logged: dict[str, Any]) -> dict[str, Value]:
        flat: dict[str, Value] = {}
        for key in sorted(logged, key=lambda key: (isinstance(logged[key], dict | list), key)):
            for name, value in self._leaves(key, logged[key], 1):
                name = self._name(name)
                while name in flat:
                    name += "_nested"
                    self._remarks[SAME_NAME] += 1
                self._register(name, _clean(key))
                flat[name] = value
        return flat

    def _leaves(self, name: str, value: Any, depth: int) -> Iterator[tuple[str, Value]]:
        if isinstance(value, dict | list):
            if depth >= MAX_DEPTH:
                raise Malformed(TOO_DEEP)
            if isinstance(value, list) and any(map(_is_words, value)):
                self._text_series.update(f"{name}/{index}" for index in range(min(len(value), MAX_SERIES)))
            for key, item in sorted(value.items()) if isinstance(value, dict) else enumerate(value):
                yield from self._leaves(f"{name}/{key}", item, depth + 1)
        elif isinstance(value, str):
            yield name, self._number_or_text(name, value)
        elif isinstance(value, int):  # booleans too
            yield name, int(value) if abs(value) <= sys.float_info.max else str(value)
        elif value is not None:
            yield name, value

    def _number_or_text(self, name: str, value: str) -> Value:
        if (number := _number(value)) is not None:
            return value if name in self._text_series else number
        if name not in _NEVER_TEXT and _is_words(value):
            self._text_series.add(name)
        text = HIDDEN if value and has_secret_name(name) else self._text(value)
        if HIDDEN in text and text != value:
            self._remarks[SECRET] += 1
        return text

    def _register(self, name: str, origin: str) -> None:
        if name not in self.origins:
            if len(name) > MAX_NAME_LENGTH:
                raise Malformed(f"a metric's name is longer than the limit of {MAX_NAME_LENGTH:,} characters")
            if len(self.origins) >= MAX_SERIES:
                raise Malformed(TOO_MANY_SERIES)
            self.origins[name] = origin


class _IdentityNormalizer(Normalizer):
    def _text(self, text: str) -> str:
        return scrub_for_identity(_encodable(text))

    def _name(self, name: str) -> str:
        return self._text(name)


def with_numbers(fields: dict[str, Any]) -> dict[str, Any]:
    """The top-level fields, with "60" and 60.0 read as 60 where a number or a count belongs."""
    fields = dict(fields)
    for key in fields.keys() & {*_COUNTS, *_MEASURES}:
        number = _number(fields[key]) if isinstance(fields[key], str) else fields[key]
        if key in _COUNTS and isinstance(number, float) and number.is_integer():
            number = int(number)
        if number is not None:
            fields[key] = number
    return fields


@lru_cache(256)
def _shape(logged_keys: tuple[str, ...]) -> _Shape:
    if len(logged_keys) > MAX_SERIES:
        raise Malformed(TOO_MANY_SERIES)
    keys = tuple(sorted(map(sys.intern, logged_keys)))
    joined = "\0".join(keys)
    pick = itemgetter(*keys) if len(keys) > 1 else lambda logged: tuple(logged.values())
    checksum = zlib.crc32(joined.encode(errors="backslashreplace"))
    return _Shape(keys, pick, struct.Struct(f"<qI{len(keys)}d").pack, checksum, all(map(_needs_no_cleaning, keys)))


def _pack_with_texts(step: int, shape: _Shape, values: tuple[Value, ...]) -> bytes:
    """The bytes to checksum. A text that spells a number counts as that number, whichever it was taken for."""
    values = tuple(map(_as_number_if_any, values))
    numbers = shape.pack(step, shape.checksum, *(0 if isinstance(value, str) else value for value in values))
    return numbers + b"".join(b"%d:%s\0" % (i, v.encode()) for i, v in enumerate(values) if isinstance(v, str))


def _as_number_if_any(value: Value) -> Value:
    return number if isinstance(value, str) and (number := _number(value)) is not None else value


def _is_words(value: object) -> bool:
    """True for a text that is neither a number in quotes, nor what stands for a missing one."""
    if not isinstance(value, str) or _number(value) is not None:
        return False
    return len(value) >= 20 or not (_NO_NUMBER.fullmatch(value) or as_number(value.strip()) is not None)


def _needs_no_cleaning(key: str) -> bool:
    return HIDDEN not in key and key == _clean(key)


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


@lru_cache(4096)
def _clean_short(text: str) -> str:
    return scrub(_encodable(text))


def _clean(text: str) -> str:
    """The text without secrets, and encodable. Short texts are cached, since names recur in every entry."""
    return _clean_short(text) if len(text) < 200 else _clean_short.__wrapped__(text)


def _number(text: str) -> int | float | None:
    if len(text) > 100 or not _NUMERIC_TEXT.fullmatch(text):
        return None
    try:
        return int(text)
    except ValueError:
        return float(text) if math.isfinite(float(text)) else None
