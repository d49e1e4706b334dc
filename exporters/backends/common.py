"""What more than one built-in backend needs."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from exporters.model import Run
from exporters.wording import short_list


def sectioned(key: str) -> str:
    """The name that the Trainer's TensorBoard and W&B callbacks give a metric."""
    return key.replace("_", "/", 1) if key.startswith(("eval_", "test_")) else f"train/{key}"


def numbered(name: str, taken: Collection[str]) -> str:
    free, number = name, 1
    while free in taken:
        number += 1
        free = f"{name}_{number}"
    return free


def about(run: Run, keys: Collection[str], notice: str) -> list[str]:
    """The notice with those of `keys` that the run still has after filters, if there are any."""
    affected = [key for key in run.metrics if key in keys]
    return [f"{notice}: {short_list(affected)}"] if affected else []


def backoff(timeout_seconds: float, first_pause: float = 0.25) -> Iterator[None]:
    """Yields at once, then after ever longer pauses until the time is up."""
    deadline = time.monotonic() + timeout_seconds
    pause = first_pause
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause * random.uniform(0.8, 1.2), left))
        pause = min(pause * 1.6, 8)
        yield


def replace_text(path: Path, text: str) -> None:
    """A kill leaves the old content or the new."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    os.replace(partial, path)
