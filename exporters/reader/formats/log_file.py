"""Streams LLaMA-Factory's trainer_log.jsonl and ms-swift's logging.jsonl."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from exporters.reader.limits import MAX_ENTRY_BYTES, TOO_DEEP, TOO_LARGE, Malformed

_STEP_KEYS = ("current_steps", "global_step/max_steps", "global_step")
_PROGRESS_KEYS = (*_STEP_KEYS, "total_steps", "percentage", "elapsed_time", "remaining_time")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_LINE_END = re.compile(r"\r\n?|\n")
_PADDING = " \t\r|\0"

RANKS = "lines that another rank wrote at the same step were merged into one entry"
NO_STEP = "lines of the log hold no step's metrics and were passed over"
HALF_LINE = "last lines of the log were cut short and left out"


def looks_like_log(head: str) -> bool:
    first = _LINE_END.split(head.lstrip(), 1)[0].strip(_PADDING)
    whole_object = first.startswith("{") and first.endswith("}") and '"log_history"' not in first
    has_steps = any(f'"{key}"' in head for key in _STEP_KEYS)
    has_metrics = 'loss"' in head or '"elapsed_time"' in head  # many other tools write a global_step too
    return whole_object and '"log_history":\n' not in head and has_steps and has_metrics


def parse_log(
    text: Iterator[str], fields: dict[str, Any], remarks: Counter[str]
) -> Iterator[tuple[dict[str, Any], float | None]]:
    """Yields entries in the state file's form, each with the seconds since training began, if the line says."""
    step: object = None
    kinds_at_step: set[object] = set()
    for line in _objects(text, remarks):
        step_key = next((key for key in _STEP_KEYS if key in line), None)
        if step_key is None or "log_history" in line:
            remarks[NO_STEP] += 1
            continue
        current, _, total = str(line[step_key]).partition("/")
        fields["max_steps"] = int(total) if total.isdecimal() else line.get("total_steps")
        entry = {key: value for key, value in line.items() if key not in _PROGRESS_KEYS and value is not None}
        if "lr" in entry and "learning_rate" not in entry:
            entry["learning_rate"] = entry.pop("lr")
        if current != step:
            step, kinds_at_step = current, set()
        # Ranks share their losses. A line with another loss is the step trained again, after a resume.
        kind = (tuple(entry), repr(entry.get("loss")), repr(entry.get("eval_loss")))
        if kind in kinds_at_step:
            remarks[RANKS] += 1
            continue
        kinds_at_step.add(kind)
        yield {**entry, "step": current}, _seconds(line.get("elapsed_time"))


def _objects(text: Iterator[str], remarks: Counter[str]) -> Iterator[dict[str, Any]]:
    for number, (line, ended) in enumerate(_lines(text), 1):
        if not (line := line.strip(_PADDING)):
            continue
        try:
            parsed = json.loads(line)
        except RecursionError:
            raise Malformed(TOO_DEEP) from None
        except ValueError as error:
            if ended:
                raise Malformed(f"line {number} is not valid JSON ({error})") from None
            remarks[HALF_LINE] += 1  # the usual end of a run that died, or is still writing
            return
        if not isinstance(parsed, dict):
            raise Malformed(f"line {number} is not a JSON object")
        yield parsed


def _lines(text: Iterator[str]) -> Iterator[tuple[str, bool]]:
    rest, skipping = "", False
    for chunk in text:
        *lines, rest = _LINE_END.split(rest + chunk)
        for line in lines:
            yield ('{"log_history": null}' if skipping else line), True
            skipping = False
        if len(rest) > MAX_ENTRY_BYTES:
            # ms-swift's last line repeats the whole history, and is no entry.
            skipping = skipping or '"log_history"' in rest
            if not skipping:
                raise Malformed(TOO_LARGE)
            rest = ""
    yield ("" if skipping else rest), False


def _seconds(elapsed: object) -> float | None:
    """Reads "1 day, 2:03:04" and "1d 2h 3m 4s"."""
    if not isinstance(elapsed, str) or len(elapsed) > 40:
        return None
    spelled = re.sub(r"(\d+):(\d+):([\d.]+)", r"\1h \2m \3s", elapsed)
    parts = re.findall(r"(\d{1,7}(?:\.\d+)?) ?([dhms])", spelled)
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts) if parts else None
