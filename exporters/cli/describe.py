"""Shows the results of inspect."""

from collections.abc import Iterator, Sequence

from exporters.cli.terminal import say, say_json, table
from exporters.inspection import Inspection
from exporters.model import Value
from exporters.wording import count

_BARS = "▁▂▃▄▅▆▇█"


def describe(inspections: Sequence[Inspection], as_json: bool) -> None:
    if as_json:
        say_json("results", inspections)
    for each in inspections:
        if each.run is not None and not as_json:
            for line in _lines(each):
                say(line)
        if each.error:
            say(f"error: {each.error}" if each.run is None else f"error: {each.source}: {each.error}", err=True)


def _lines(run: Inspection) -> Iterator[str]:
    yield f"{run.run}  ({run.source})"
    facts = [count(run.steps or 0, "step")]
    facts += [f"{_number(run.epochs)} epochs"] if run.epochs is not None else []
    facts += [count(run.tokens, "token")] if run.tokens else []
    facts += [count(run.entries, "entry", "entries"), "finished" if run.finished else "not finished"]
    facts += [] if run.finite else ["not finite"]
    yield f"  {', '.join(facts)}; times {run.results['clock']}"
    rows = [
        (key, f"{m.points:,}", *map(_number, (m.first, m.last, m.lowest, m.highest)), _plot(m.trend))
        for key, m in run.metrics.items()
    ]
    header = ("METRIC", "POINTS", "FIRST", "LAST", "LOWEST", "HIGHEST", "")
    yield from (f"  {line}" for line in table([header, *rows], right=range(1, 6)) if rows)
    if run.first_nan:
        yield f"  first NaN: {run.first_nan['metric']} at step {run.first_nan['step']}"
    yield from (f"  notice: {notice}" for notice in run.notices)
    yield from (f"  {backend}: {limit}" for backend, limits in run.limits.items() for limit in limits)
    yield ""


def _number(value: Value | None) -> str:
    if value is None or isinstance(value, str):
        return (value or "")[:16]
    return f"{int(value):,}" if abs(value) < 1e15 and value == int(value) else f"{value:.5g}"


def _plot(trend: Sequence[float]) -> str:
    if len(trend) < 2:
        return ""
    low, span = min(trend) / 2, max(trend) / 2 - min(trend) / 2  # halved, so that the span cannot overflow
    return "".join(_BARS[round((value / 2 - low) / span * 7) if span > abs(low) * 1e-12 else 0] for value in trend)
