"""What MLflow makes of a name or a value."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from exporters.backends import numbered, short_list
from exporters.backends.mlflow.limits import NAME_LENGTH


def legal_name(key: str) -> str:
    """As the live callback does it, except that letters of every script stay, since MLflow takes them."""
    name = re.sub(r"[^/\w.\- :]", "_", key)[:NAME_LENGTH]
    name = "/".join(part if part.strip(".") else "_" * max(len(part), 1) for part in name.split("/"))
    return re.sub(r"^\.\.", "__", name)[:NAME_LENGTH]


def file_store_name(key: str, taken: Collection[str]) -> str:
    """The file store keeps a metric in a file of its name, so `reward` cannot stand beside `reward/mean`."""
    name = legal_name(key)
    if any(name[: slash.start()] in taken for slash in re.finditer("/", name)):
        name = name.replace("/", "_")
    while any(other.startswith(name + "/") for other in taken):
        name += "_"
    return name


def spelled(fields: Mapping[str, Any], length: int, notices: list[str]) -> dict[str, str]:
    """Params or tags, with legal names and as text of at most `length` characters."""
    names: dict[str, str] = {}
    for key in sorted(fields, key=lambda key: legal_name(key) != key):
        names[numbered(legal_name(key), names)] = key
    texts = {name: str(fields[key]) for name, key in names.items()}
    if renamed := [f"{key} as {name}" for name, key in names.items() if key != name]:
        notices.append(f"MLflow does not take every name, so it has {short_list(renamed)}")
    if cut := [name for name, text in texts.items() if len(text) > length]:
        notices.append(f"MLflow keeps only the first {length:,} characters of {short_list(cut)}")
    return {name: text[:length] for name, text in texts.items()}
