"""Streams LLaMA-Factory's trainer_log.jsonl, and the logging.jsonl of ms-swift and Megatron-SWIFT."""

import re
from collections.abc import Iterator
from typing import Any

from exporters.precision import EIGHT_DECIMALS, TWO_DECIMALS, Precision
from exporters.reader.formats.contract import Format, Logged
from exporters.reader.formats.json_lines import LinesParser, first_line
from exporters.reader.formats.text import head_text
from exporters.trainer import LLAMA_FACTORY_NAMES, LOG_FILE_NAMES

SWIFT_STEP = "global_step/max_steps"
_STEP_KEYS = ("current_steps", SWIFT_STEP, "global_step")
PROGRESS_KEYS = (*_STEP_KEYS, "total_steps", "percentage", "elapsed_time", "remaining_time")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_BOOKKEEPING = {"epoch", "throughput", "total_tokens", "num_input_tokens_seen"}
_TRAINING_KEY = re.compile(r"""(loss|epoch|global_step|current_steps|max_steps|log_history)["']\s*:""")
_ITERATION = re.compile(r"\d+/\d+")

RANKS = "lines that another rank wrote at the same step were merged into one entry"
NO_STEP = "lines of the log hold no step's metrics and were passed over"


def _recognises(head: bytes) -> bool:
    text = head_text(head)
    first = first_line(head)
    whole_object = first.startswith("{") and first.endswith("}") and '"log_history"' not in first
    has_steps = any(f'"{key}"' in text for key in _STEP_KEYS) or _has_newer_steps(text)
    has_metrics = 'loss"' in text or '"elapsed_time"' in text  # many other tools write a global_step too
    return whole_object and '"log_history":\n' not in text and has_steps and has_metrics


def _has_newer_steps(text: str) -> bool:
    is_megatron = re.search(rf'"iteration"\s*:\s*"{_ITERATION.pattern}"', text) is not None
    return is_megatron or ('"step"' in text and '"total_steps"' in text)


def _step_key(line: dict[str, Any]) -> str | None:
    if key := next((key for key in _STEP_KEYS if key in line), None):
        return key
    if _ITERATION.fullmatch(str(line.get("iteration"))):  # Megatron-SWIFT; a plain number is somebody's metric
        return "iteration"
    return "step" if "step" in line and "total_steps" in line else None  # LLaMA-Factory v1


def _is_unrelated(head: bytes) -> bool:
    text = head_text(head)
    is_wiped = "\0" in text  # a crash can leave a file full of zeros
    return not (is_wiped or _TRAINING_KEY.search(text))


class _RankRepeats:
    """Recognises the copy of a line, with the same losses, that each rank may write."""

    def __init__(self) -> None:
        self._step = ""
        self._loss: str | None = None
        self._seen: set[object] = set()

    def has_seen(self, step: str, metrics: dict[str, Any]) -> bool:
        loss = repr(metrics["loss"]) if "loss" in metrics else None
        trained_again = None not in (loss, self._loss) and loss != self._loss
        if step != self._step or trained_again:
            self._step, self._loss, self._seen = step, None, set()
        self._loss = loss or self._loss
        kind = (tuple(metrics), repr(metrics.get("eval_loss")))
        seen = kind in self._seen
        self._seen.add(kind)
        return seen


class LogParser(LinesParser):
    def __iter__(self) -> Iterator[Logged]:
        repeats = _RankRepeats()
        for line in self._objects():
            step_key = _step_key(line)
            metrics = _metrics(line, step_key)
            # A prediction job counts its batches as steps, and logs nothing else.
            if step_key is None or not metrics or "log_history" in line:
                self.remarks[NO_STEP] += 1
                continue
            step, _, total = str(line[step_key]).partition("/")
            planned = self.fields["max_steps"] = int(total) if total.isdecimal() else line.get("total_steps")
            if repeats.has_seen(step, metrics):
                self.remarks[RANKS] += 1
                continue
            # LLaMA-Factory logs the summary with all of its values left out.
            summary = _BOOKKEEPING.issuperset(metrics) and _is_last(step, planned)
            yield Logged({**metrics, "step": step}, _seconds(line.get("elapsed_time")), summary)


def _metrics(line: dict[str, Any], step_key: str | None) -> dict[str, Any]:
    progress = (step_key, *PROGRESS_KEYS)
    metrics = {key: value for key, value in line.items() if key not in progress and value is not None}
    renamed = LOG_FILE_NAMES | (LLAMA_FACTORY_NAMES if step_key == "current_steps" else {})
    for name, in_log in renamed.items():
        if in_log in metrics and name not in metrics:
            metrics[name] = metrics.pop(in_log)
    return metrics


def _is_last(step: str, planned: object) -> bool:
    whole = step.removesuffix(".0")
    return whole.isdecimal() and int(whole) == planned


def _seconds(elapsed: object) -> float | None:
    """Reads "1 day, 2:03:04" and "1d 2h 3m 4s"."""
    if not isinstance(elapsed, str) or len(elapsed) > 40:
        return None
    spelled = re.sub(r"(\d+):(\d+):([\d.]+)", r"\1h \2m \3s", elapsed)
    parts = re.findall(r"(\d{1,7}(?:\.\d+)?) ?([dhms])", spelled)
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts) if parts else None


FORMAT = Format(
    file_names=("trainer_log.jsonl", "logging.jsonl"),
    recognises=_recognises,
    parse=LogParser,
    precision=Precision(absolute=EIGHT_DECIMALS, epoch=TWO_DECIMALS),
    is_appended=True,
    owns_side_files=False,
    is_unrelated=_is_unrelated,
)
