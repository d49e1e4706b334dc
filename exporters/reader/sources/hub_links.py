"""Turns a link from the Hub's web pages into the address of the file or folder that the page shows."""

import os
import re
from importlib.util import find_spec
from urllib.parse import unquote

_HOST = r"https?://(?:www\.)?(?:huggingface|hf)\.co"
_PAGE = (
    r"/(?P<repository>(?:datasets/|spaces/)?[\w.-]+/[\w.-]+)"
    r"(?:/(?P<view>blob|resolve|raw|tree)/(?P<revision>refs/pr/\d+|[^/?#]+)(?P<path>/[^?#]*)?)?/?(?:[?#].*)?"
)


def behind_hub_link(url: str) -> str:
    """Any other URL stays as it is."""
    own_hub = os.environ.get("HF_ENDPOINT", "").rstrip("/")
    hosts = f"{_HOST}|{re.escape(own_hub)}" if own_hub else _HOST
    link = re.fullmatch(f"(?P<host>{hosts}){_PAGE}", url)
    if link is None:
        return url
    repository, revision, path = link["repository"], link["revision"] or "main", link["path"] or ""
    is_file = link["view"] not in (None, "tree")
    if is_file and not find_spec("huggingface_hub"):  # a public file needs only HTTP
        return f"{link['host']}/{repository}/resolve/{revision}{path}"
    at_revision = "" if revision == "main" else f"@{revision}"
    return f"hf://{repository}{at_revision}{unquote(path).rstrip('/')}"
