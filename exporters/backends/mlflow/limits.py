"""What open-source MLflow can take, and how a name is made to fit. services.py has what differs elsewhere."""

import re
from collections.abc import Collection

from exporters.backends import numbered

NAME_LENGTH = 220  # of 250: room for our prefix, and for a number after a clash
RUN_NAME_LENGTH = 250
PARAM_LENGTH = 6000
TAG_LENGTH = 5000  # MLflow 2's; MLflow 3 takes 8,000
FIELDS_PER_REQUEST = 25  # params or tags: keeps the longest ones under the limit of 1 MB
POINTS_PER_REQUEST = 1000
RUNS_PER_PAGE = 1000  # the client's default, and the most that GitLab gives
REQUESTS_IN_FLIGHT = 3  # for each run, to a server
RUNS_AT_ONCE = 3  # to a server; any other store takes one
SPARE_PARAMS = 8  # of a service's limit, left for a later export: a param can never be taken back
OUR_TAGS = 8  # the pages of our record and the tags that we search by, with room to spare
SPARE_TAGS = 15  # of a service's limit, left for its own tags and our record


def legal_name(key: str, length: int = NAME_LENGTH) -> str:
    """What every MLflow takes. Some refuse a colon (2.15, and any on Windows), and a server does not tell."""
    name = re.sub(r"[^/\w.\- ]", "_", key)[:length]
    name = "/".join(part if part.strip(".") else "_" * max(len(part), 1) for part in name.split("/"))
    return re.sub(r"^\.\.", "__", name)[:length]


def names_with_colons(held: Collection[str]) -> dict[str, str]:
    """The params or tags that an earlier release or a live logger stored with a colon, by the names they now get."""
    names: dict[str, str] = {}
    for name in sorted(name for name in held if ":" in name):
        names[numbered(name.replace(":", "_"), {*held, *names})] = name
    return names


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
