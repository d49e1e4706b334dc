"""What the Trainer's callbacks for TensorBoard and for W&B write alike."""

from functools import lru_cache
from typing import Any

from exporters.reader.formats.contract import BEGAN_MS, EARLIER_FIELDS
from exporters.reader.formats.side_files import to_strict_json
from exporters.support.redact import without_secrets

SECTIONS = {"train": "", "eval": "eval_", "test": "test_"}  # of tags, each with the prefix that it stands for
DAMAGED = "one of its records is damaged; --salvage exports the entries before it"
_MOST_SETTINGS = 1000  # that are remembered; a search over hyper-parameters writes two for each trial


@lru_cache(1024)
def logged_key(tag: str) -> str:
    """The name that the metric was logged under. A tag that is not the callback's stays as it is."""
    section, _, name = tag.partition("/")
    key = SECTIONS[section] + name if name and section in SECTIONS else tag
    return "train/step" if key == "step" else key  # an entry has that name for its own step


def is_time(wall_time: float) -> bool:
    return 0 < wall_time < 2**32


def shown_settings(settings: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """The settings without their secrets, whose names are noted in the parser's `fields`."""
    # The Trainer writes <HUB_TOKEN> and the like for each token, whether or not it was set.
    shown = {name: value for name, value in settings.items() if value != f"<{name.upper()}>"}
    return without_secrets(to_strict_json(shown), fields.setdefault("withheld", []))


def note_beginning(fields: dict[str, Any], wall_time: float) -> None:
    """Notes that an attempt began, with the settings that the parser's `fields` now have."""
    planned = fields.get("arguments", {}).get("max_steps")
    if isinstance(planned, int) and planned > 0:  # -1 leaves it to the number of epochs
        fields["max_steps"] = planned
    if is_time(wall_time):
        fields[BEGAN_MS] = round(wall_time * 1000)
        earlier = fields.pop(EARLIER_FIELDS, [])
        fields[EARLIER_FIELDS] = [*earlier[-_MOST_SETTINGS:], dict(fields)]
