"""What MLflow makes of a name."""

import re
from collections.abc import Collection

from exporters.backends import numbered
from exporters.backends.mlflow.limits import NAME_LENGTH


def legal_name(key: str, length: int = NAME_LENGTH) -> str:
    """As the live callback does it, except that letters of every script stay, since MLflow takes them."""
    name = re.sub(r"[^/\w.\- :]", "_", key)[:length]
    name = "/".join(part if part.strip(".") else "_" * max(len(part), 1) for part in name.split("/"))
    return re.sub(r"^\.\.", "__", name)[:length]


def file_store_name(key: str, taken: Collection[str]) -> str:
    """The file store keeps a metric in a file of its name, so `reward` cannot stand beside `reward/mean`."""
    name = legal_name(key)
    if any(name[: slash.start()] in taken for slash in re.finditer("/", name)):
        name = name.replace("/", "_")
    while any(other.startswith(name + "/") for other in taken):
        name += "_"
    return name


def numbered_in_any_case(name: str, taken: Collection[str]) -> str:
    """For a database to which `Loss` and `loss` are one key."""
    number = numbered(name.lower(), {other.lower() for other in taken}).removeprefix(name.lower())
    return name + number
