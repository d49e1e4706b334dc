"""Picks the dicts, progress bars and settings out of a terminal's text. A dict is parsed as data, never evaluated."""

import ast
import codecs
import json
import re
import warnings
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from exporters.reader.limits import MAX_PRINTED_LINE, Malformed

ANSI = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]")
BAR = re.compile(r"\d%\|[^|]{0,1000}\| *(\d{1,15})/(\d{1,15}) \[[\d:]{1,12}<[^\]]{0,40}?(?:it/s|s/it)[^\]]{0,200}\]")
EPOCH_KEY = "'epoch': "
_CURSOR_UP = "\x1b[A"  # follows a bar that is drawn below another
_NARROWEST_BAR = 10  # tqdm wipes its bar with spaces
_BRACKETS = re.compile(r"\[[^\[\]]*\]:?|\([^()]*\)")
_RANK = re.compile(r"(?:\[rank|\[default|pid=|\[\d+,|^ *)(\d+)(?:[\],)]|: )")
_HOST = re.compile(r"^(?:localhost|[a-z]{1,63}[\d.-][a-z\d._-]{0,190}): ")  # as pdsh writes it; a plain word is a label
_LABEL = re.compile(r"[A-Za-z]{3}[\w.]* ?[:=] *\d{0,2}$")
_LOG_LEVEL = re.compile(r"\b(?:INFO|WARNING|stdout|stderr)\b\S*")
_SETTING = re.compile(
    r"(?<![\w.])(logging_steps|eval_steps|Total optimization steps|from global step)"
    r"""(?: \([^()]{0,60}\))?['"]?[ :=]{1,40}(\d{1,12}(?:,\d{3}){0,3})(?:\.0)?(?![\d.e])"""
)
_NON_FINITE = {"nan": float("nan"), "inf": float("inf"), "-inf": float("-inf")}
_WRAPPERS = re.compile(r"tensor|array|(?:float|u?int|bool|str)\d*_?")


class Bar(NamedTuple):
    done: int
    total: int


NESTED_BAR = Bar(0, 0)  # the start of one that is drawn below the training bar


class Redraw(NamedTuple):
    """tqdm wiped its bar to print a line, and drew it again. The line comes later if standard output is buffered."""

    bar: Bar
    is_late: bool


class Setting(NamedTuple):
    name: str
    value: int


class Printed(NamedTuple):
    metrics: dict[str, Any] | None  # None if the dict is cut or garbled
    rank: str = ""
    is_quoted: bool = False  # as transformers 5 prints its numbers
    has_tensor: bool = False


def findings(chunks: Iterator[bytes]) -> Iterator[Bar | Redraw | Setting | Printed]:
    has_dict, drawn = False, Bar(0, 0)
    since_wipe: list[bool] = []  # for the wipe and each line after it, whether it is blank
    for raw in _lines(chunks):
        line = ANSI.sub("", raw)
        host = match[0] if (match := _HOST.match(line)) else ""
        line = line.removeprefix(host)
        before, brace, rest = line.partition("{'") if EPOCH_KEY in line else (line, "", "")
        is_nested = _CURSOR_UP in raw[-len(_CURSOR_UP) - 2 :] and not brace
        if is_nested and "| 0/" in line:
            yield NESTED_BAR
        for bar in () if is_nested else _bars(before):
            if drawn.total == bar.total and len(since_wipe) > 1 and (has_dict or since_wipe[-1]):
                yield Redraw(bar, not has_dict)
            drawn, since_wipe = bar, []
            yield bar
        if brace and not _has_label(BAR.split(before)[-1]):
            has_dict = True
            yield from _dicts(brace + rest, host, before)
        elif "step" in line:
            yield from (Setting(name, int(value.replace(",", ""))) for name, value in _SETTING.findall(line))
        if line.isspace() and len(line) >= _NARROWEST_BAR and not is_nested:
            since_wipe, has_dict = [True], False
        elif since_wipe and since_wipe[-1]:
            since_wipe.append(is_nested or not line)


def _lines(chunks: Iterator[bytes]) -> Iterator[str]:
    """The lines of text. Bytes that are no text are replaced, since any program may write to a terminal."""
    head = next(chunks, b"")
    rest = ""
    for text in codecs.iterdecode(chain([head], chunks), json.detect_encoding(head), errors="replace"):
        *lines, rest = (rest + text).replace("\r", "\n").split("\n")
        yield from lines
        if len(rest) > MAX_PRINTED_LINE:
            if "{'loss': " in rest or "{'eval_" in rest:
                raise Malformed(f"a line with an entry is longer than the limit of {MAX_PRINTED_LINE:,} characters")
            rest = ""
    yield rest


def _bars(text: str) -> Iterator[Bar]:
    """The bars without a description. Those of downloads and datasets have one, and the Trainer's do not."""
    start = 0
    for match in BAR.finditer(text) if "%|" in text else ():
        if not _has_label(text[start : match.start()]):
            yield Bar(int(match[1]), int(match[2]))
        start = match.end()


def _has_label(prefix: str) -> bool:
    """Whether it ends like "Map: " or "metrics=", as no rank, time or log level does."""
    return bool(_LABEL.search(_LOG_LEVEL.sub("", _BRACKETS.sub("", prefix[-120:]))))


def _dicts(text: str, host: str, prefix: str) -> Iterator[Printed | Bar]:
    rank = _RANK.search(prefix[:120])
    dicts, brace, after = text.rpartition("}")
    for each in (dicts + brace).replace("}{'", "}\n{'").split("\n"):  # ranks can share a line
        is_quoted = EPOCH_KEY + "'" in each
        yield Printed(_parsed(each), host + (rank[1] if rank else ""), is_quoted, "tensor(" in each)
    yield from _bars(after)


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of odd escapes in a text
            tree = ast.parse(re.sub(r", grad_fn=<\w+>", "", text), mode="eval")
        value = _data(tree.body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, dict) else None


def _data(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=str(text)):
            return _NON_FINITE.get(text, text)
        case ast.Constant(value=int() | float() | None as value):
            return value
        case ast.Name(id=name) if name in _NON_FINITE:
            return _NON_FINITE[name]
        case ast.UnaryOp(op=ast.USub(), operand=operand) if isinstance(number := _data(operand), int | float):
            return -number
        case ast.Dict(keys=keys, values=values):
            return {str(_data(key)): _data(value) for key, value in zip(keys, values)}
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_data(item) for item in items]
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[inner]) if _WRAPPERS.fullmatch(name):
            return _data(inner)
    raise ValueError("not data")
