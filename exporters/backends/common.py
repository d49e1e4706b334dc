"""What several backends need: names for series, pauses between tries, and a run's description."""

import random
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from exporters.model import NO_CLOCK

# Later releases must know these too, or they would take them for the user's words.
_OUR_SENTENCE = re.compile(
    r"Training (had not finished by|finished at) step \d+( of \d+)?"
    r"(, and its last loss(, reward)? or gradient norm is NaN or infinite)? \(trainer-replay\)\."
)
_ESTIMATES = (
    "Its times are estimates: its files have no clock, so all steps are taken to be equally long (trainer-replay)."
)
_OUR_LINK = re.compile(r"Published by \[this CI job\]\([^\s()]*\)\.")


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


def link_to_job(url: str) -> str:
    """The sentence that links a CI job, in Markdown."""
    return f"Published by [this CI job]({quote(url, safe=':/%')})."


def without_our_sentences(description: str) -> str:
    """What people wrote, and the link to a CI job."""
    return _OUR_SENTENCE.sub("", description).replace(_ESTIMATES, "").strip()


def new_description(held: str, results: Mapping[str, Any]) -> str | None:
    """What the description should become, or None if it stays. `results` are the tracker's, and so may be text."""
    if not {"finished", "final_step"} <= results.keys():
        return None
    finished, finite = (str(results.get(key)) != "False" for key in ("finished", "finite"))
    sentence = _sentence(results, finished, finite)
    caveat = _ESTIMATES if str(results.get("clock")).startswith(NO_CLOCK) and _ESTIMATES not in held else ""
    is_ours = not _OUR_LINK.sub("", without_our_sentences(held)).strip()
    # A run that has come right says so, since W&B's SDK cannot empty the notes.
    text, replaced = _OUR_SENTENCE.subn(lambda _: sentence, held)
    if is_ours:
        ending = "" if replaced or (finished and finite) else sentence
        text = " ".join(filter(None, (ending, text.strip(), caveat)))
    return None if text == held else text


def _sentence(results: Mapping[str, Any], finished: bool, finite: bool) -> str:
    state = "finished at" if finished else "had not finished by"
    planned = str(results.get("max_steps"))
    of_planned = f" of {planned}" if planned.isdecimal() and planned != "0" else ""
    divergence = "" if finite else ", and its last loss, reward or gradient norm is NaN or infinite"
    return f"Training {state} step {results['final_step']}{of_planned}{divergence} (trainer-replay)."
