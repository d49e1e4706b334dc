"""Reaches URLs, links to the Hub's pages and archives through fsspec."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote

from exporters.errors import SourceError
from exporters.reader.sources.failures import retrying
from exporters.reader.sources.locations import ARCHIVE, Answers, Location, OpenedArchive, RemoteLocation
from exporters.support.redact import scrub
from exporters.support.wording import cause

_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hub", "http": "http", "https": "http"}
_HOST = r"https?://(?:www\.)?(?:huggingface|hf)\.co"
_PAGE = (
    r"/(?P<repository>(?:datasets/|spaces/)?[\w.-]+/[\w.-]+)"
    r"(?:/(?P<view>blob|resolve|raw|tree)/(?P<revision>refs/pr/\d+|[^/?#]+)(?P<path>/[^?#]*)?)?/?(?:[?#].*)?"
)


class Connections:
    """One connection for each URL, however long a watch lasts, since every history holds on to its own."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, bool], RemoteLocation] = {}
        self._answers: defaultdict[str, Answers] = defaultdict(Answers)

    def reach(self, url: str) -> list[Location]:
        return retrying(Location(url, scrub(url)), lambda: self._reach(url))

    def forget_answers(self, except_in: Collection[Location] = ()) -> None:
        for given in self._open.values():
            given.filesystem.invalidate_cache()
        for url, answers in self._answers.items():
            answers.keep_only({each.path for each in except_in if getattr(each, "origin", None) == url})

    def start_afresh(self) -> None:
        """Forgets all connections, so that credentials that were renewed are read again."""
        self._open.clear()

    def _reach(self, url: str) -> list[Location]:
        """The URL's locations. Without credentials S3 is tried anonymously, as gcsfs does by itself."""
        if not url.rpartition("::")[2].startswith(("s3://", "s3a://")):
            return _expand(self._connection(url))
        try:
            return self._reach_s3(url, anonymously=(url, True) in self._open)
        except Exception as error:
            if type(error).__name__ != "NoCredentialsError":  # botocore is an optional package
                raise
            with suppress(PermissionError):  # it is not public, so the missing credentials are the cause
                return self._reach_s3(url, anonymously=True)
            raise

    def _reach_s3(self, url: str, anonymously: bool) -> list[Location]:
        try:
            locations = _expand(self._connection(url, anonymously))
            for location in locations[:1]:
                location.is_folder()  # s3fs misses credentials only at its first request. The search reuses the answer.
        except Exception:
            self._open.pop((url, anonymously), None)
            raise
        return locations

    def _connection(self, url: str, anonymously: bool = False) -> RemoteLocation:
        if known := self._open.get((url, anonymously)):
            return known
        given = _connect(url, **({"anon": True} if anonymously else {}))
        if "::" not in given.origin:  # an archive's table of contents is read only when it is opened
            given = self._open[url, anonymously] = replace(given, answers=self._answers[url])
        return given


def _connect(url: str, **bucket_options: Any) -> RemoteLocation:
    from zipfile import ZipFile

    import fsspec

    label = scrub(url)
    local_archive = None if "://" in url else OpenedArchive(Location(url, label))
    without_query = url if local_archive else url.partition("?")[0]
    # fsspec infers the other compressions from the name.
    options: dict[str, Any] = {"tar": {"compression": "gzip"}} if without_query.lower().endswith(".tgz") else {}
    if "::" not in url and (archive := ARCHIVE.search(without_query)):
        url = f"{'zip' if archive[1] else 'tar'}://::{url}"
    if bucket_options:
        options |= {url.rpartition("::")[2].partition("://")[0]: bucket_options} if "::" in url else bucket_options
    try:
        filesystem, path = fsspec.url_to_fs(url, skip_instance_cache=True, **options)
    except ImportError as error:
        extra = _EXTRAS.get(url.rpartition("::")[2].partition("://")[0])
        advice = f"; it comes with the extra trainer-replay[{extra}]" if extra else ""
        raise SourceError(label, f"a package is missing ({cause(error)}){advice}") from None
    if isinstance(zip_file := getattr(filesystem, "zip", None), ZipFile):
        _use_forward_slashes(zip_file)
    return RemoteLocation(path, label, url, filesystem, archive=local_archive)


def _use_forward_slashes(archive: Any) -> None:
    """Mends the backslashes that Windows PowerShell writes into a zip, as `zipfile` does only on Windows."""
    for member in archive.infolist():
        member.filename = member.filename.replace("\\", "/")
        archive.NameToInfo[member.filename] = member


def _expand(given: RemoteLocation) -> list[Location]:
    path, filesystem = given.path, given.filesystem
    if not path and "::" in given.origin and filesystem.ls("", detail=False) == ["."]:  # made by `tar -C FOLDER .`
        return [given.at(".")]
    is_pattern = "*" in path.partition("?")[0] if given.is_http else glob.escape(path) != path
    if is_pattern and not filesystem.exists(path):
        return [given.at(match) for match in sorted(filesystem.glob(path))]
    return [given.at(path)]


def behind_hub_link(url: str) -> str:
    """The address of the file or folder that a page of the Hub shows. Any other URL stays as it is."""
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
