"""Names for series, and pauses between tries: what several backends need."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator


def sectioned(key: str) -> str:
    """The name that the Trainer's TensorBoard and W&B callbacks give a metric."""
    return key.replace("_", "/", 1) if key.startswith(("eval_", "test_")) else f"train/{key}"


def backoff(timeout_seconds: float, first_pause: float = 0.25) -> Iterator[None]:
    """Yields at once, then after ever longer pauses until the time is up."""
    deadline = time.monotonic() + timeout_seconds
    pause = first_pause
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause * random.uniform(0.8, 1.2), left))
        pause = min(pause * 1.6, 8)
        yield
