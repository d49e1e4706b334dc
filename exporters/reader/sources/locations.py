"""Files and folders, local or behind fsspec, through one small interface."""

from __future__ import annotations

import os
import posixpath
import re
import stat
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import IO, Any, ClassVar
from urllib.parse import unquote

from exporters.support.redact import scrub

ARCHIVE = re.compile(r"\.(?:(zip)|tar|tgz|tar\.(?:gz|bz2|xz))$", re.IGNORECASE)
_SAGEMAKER_ARCHIVE = re.compile(r"(?P<job>[^/]+)/output/(model|output)\.tar\.gz$")

# What filesystems call the thing that changes with a file's content, best first.
_VERSION_KEYS = (
    *("ETag", "etag", "generation", "blob_id", "CRC", "Content-MD5", "Digest"),
    *("Last-Modified", "LastModified", "last_modified", "mtime", "modificationTime", "updated", "created"),
)
# Block size 0 streams, which also works where a server has no range requests. It needs no size, and giving any saves
# the request for it.
_HTTP_READING = {"block_size": 0, "size": -1}
_S3_READING = {"block_size": 8 << 20}  # each thread holds a block, and the default is 50 MB


@dataclass(frozen=True)
class Location:
    """A local file or folder. Two are equal when they are the same file, however it was spelled."""

    path: str
    label: str = field(compare=False)  # how messages name it
    is_local: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def plain_name(self) -> str:
        """What it was called before it was compressed."""
        return self.name.removesuffix(".gz")

    @property
    def parent(self) -> Location:
        return Location(os.path.dirname(self.path), os.path.normpath(os.path.join(self.label, os.pardir)))

    @property
    def may_overlap(self) -> bool:
        """Whether it is read from a server, through a client that several threads can use at once."""
        return False

    @property
    def listed_tag(self) -> str | None:
        """The ETag that a bucket's listing gave it."""
        return None

    def child(self, name: str) -> Location:
        return Location(os.path.join(self.path, name), os.path.normpath(os.path.join(self.label, name)))

    def is_folder(self) -> bool:
        return stat.S_ISDIR(os.stat(self.path).st_mode)

    def is_link(self) -> bool:
        return os.path.islink(self.path)

    def is_stream(self) -> bool:
        """True for a pipe or a device: it can be read only once, and opening it may wait for ever."""
        try:
            return _is_stream(os.stat(self.path))
        except (OSError, ValueError):
            return False  # opening it will say why

    def real(self) -> object:
        """A key that is equal for all routes to one folder, so that a walk ends even if links form a loop."""
        return os.path.realpath(self.path)

    def children(self) -> list[tuple[Location, bool]]:
        """What the folder holds, each with whether it is a folder."""
        with os.scandir(self.path) as items:
            return [
                (self.child(item.name), os.path.isdir(item) if item.is_symlink() else item.is_dir()) for item in items
            ]

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return open(self.path, "rb")

    def version(self) -> object:
        """A value that changes when the content does. None for a stream, which has only one."""
        status = os.stat(self.path)
        if _is_stream(status):
            return None
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino

    def fresh_version(self) -> object:
        """The version now, whatever a listing said earlier."""
        return self.version()

    def is_outdated(self) -> bool:
        """Whether it must be searched for anew before it can be read."""
        return False

    def modified(self) -> float:
        return os.stat(self.path).st_mtime if self.has_time() else time.time()

    def has_time(self) -> bool:
        """True if the file's time is known. If not, `modified` is the present."""
        return True


def upwards(folder: Location) -> Iterator[Location]:
    yield folder
    while len(folder.parent.path) < len(folder.path):
        folder = folder.parent
        yield folder


def _is_stream(status: os.stat_result) -> bool:
    return not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))


class StandardInput(Location):
    def is_folder(self) -> bool:
        return False

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return nullcontext(sys.stdin.buffer)

    def is_stream(self) -> bool:
        return True

    def version(self) -> object:
        return None

    def has_time(self) -> bool:
        return False


class OpenedArchive:
    """A local archive. fsspec reads its table of contents once, and that fits only the version of that time."""

    def __init__(self, location: Location) -> None:
        self.path = os.path.abspath(location.path).replace(os.sep, "/")
        self._location = location
        self._version = location.version()

    def has_changed(self) -> bool:
        return self._location.version() != self._version


@dataclass
class Answers:
    """What a server has said, by path, so that one look at it asks nothing twice."""

    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    listings: dict[str, list[dict[str, Any]]] = field(default_factory=dict)

    def keep_only(self, folders: Collection[str]) -> None:
        self.files = {path: info for path, info in self.files.items() if posixpath.dirname(path) in folders}
        self.listings = {path: items for path, items in self.listings.items() if path in folders}

    def __reduce__(self) -> tuple[Any, ...]:
        return Answers, ()  # another process asks for itself


class NonLocalLocation(Location):
    """A file or folder outside the local file system, where there are no links and no pipes."""

    is_local: ClassVar[bool] = False

    def is_link(self) -> bool:
        return False

    def is_stream(self) -> bool:
        return False

    def real(self) -> object:
        return self


@dataclass(frozen=True)
class RemoteLocation(NonLocalLocation):
    origin: str = ""  # the URL that `filesystem` was made for: two archives can hold the same path
    filesystem: Any = field(default=None, compare=False)
    info: dict[str, Any] = field(default_factory=dict, compare=False)  # the last that was heard, to save a request
    archive: OpenedArchive | None = field(default=None, compare=False)
    answers: Answers = field(default_factory=Answers, compare=False, repr=False)

    @property
    def is_http(self) -> bool:
        return self.path.startswith(("http://", "https://"))

    @property
    def _is_s3(self) -> bool:
        return self.origin.startswith(("s3://", "s3a://"))

    @property
    def may_overlap(self) -> bool:
        # Such a client does all its work on one thread of its own. An archive has one position for all its members.
        return bool(self.filesystem.async_impl) and "::" not in self.origin

    @property
    def listed_tag(self) -> str | None:
        tag = self.info.get("ETag") if self._is_s3 else None
        return tag.strip('"') if tag else None

    @property
    def name(self) -> str:
        if self.is_http:
            login_and_host, _, path = self.path.partition("?")[0].partition("://")[2].partition("/")
            return unquote(posixpath.basename(path) if path else login_and_host.rpartition("@")[2])
        if self.path in ("", "."):  # the top of an archive
            path = self.archive.path if self.archive else self.origin.rpartition("::")[2].partition("?")[0]
            # Every job's archive has the same name. A host, which may come with a login, is no job.
            of_job = _SAGEMAKER_ARCHIVE.search(re.sub("^.*?://[^/]*", "", path))
            return of_job["job"] if of_job else ARCHIVE.sub("", posixpath.basename(path))
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Location:
        return self.at(posixpath.dirname(self.path.partition("?")[0] if self.is_http else self.path))

    def child(self, name: str) -> Location:
        return self.at(posixpath.join(self.path, name))

    def at(self, path: str, listed: Any = None) -> RemoteLocation:
        path = path.rstrip("/")
        _, chained, container = self.origin.partition("::")
        label = scrub(f"{container}/{path}".rstrip("/") if chained else self.filesystem.unstrip_protocol(path))
        info = dict(listed) if listed else self.answers.files.setdefault(path, {})
        if info.get("type") == "file":  # in a bucket, a folder may have the same path
            self.answers.files[path] = info
        return RemoteLocation(path, label, self.origin, self.filesystem, info, self.archive, self.answers)

    @property
    def _with_dates(self) -> dict[str, bool]:
        """The options that make a listing give dates, which the Hub has only on request."""
        return {"expand_info": True} if self.filesystem.protocol == "hf" else {}

    def _info(self) -> dict[str, Any]:
        if not self.info:
            is_in_repository = self.path.removeprefix("datasets/").count("/") > 1
            if self._with_dates and is_in_repository:  # `info` answers from the folder's listing, which is kept
                self.filesystem.ls(posixpath.dirname(self.path), **self._with_dates)
            self.info.update(self.filesystem.info(self.path))
        return self.info

    def is_folder(self) -> bool:
        if self.is_http:  # a web server shows a folder as a page of links
            return self._info().get("mimetype") == "text/html" and not self.name.endswith((".json", ".jsonl", ".txt"))
        return not self.path or self._info()["type"] == "directory"

    def children(self) -> list[tuple[Location, bool]]:
        if (items := self.answers.listings.get(self.path)) is None:
            items = self.filesystem.ls(self.path + "/" if self.is_http else self.path, detail=True, **self._with_dates)
            self.answers.listings[self.path] = items
        return [
            (self.at(item["name"], None if self.is_http else item), item["type"] == "directory")
            for item in items
            if item["name"].rstrip("/") != self.path and "/../" not in item["name"] + "/"
        ]

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        options = _HTTP_READING if self.is_http else _S3_READING if self._is_s3 else {}
        try:
            with self.filesystem.open(self.path, "rb", **options) as file:
                yield file
        except OSError:
            self._forget()  # the next try must not ask for a version that is gone
            raise

    def version(self) -> object:
        info = self._info()
        return info.get("size"), next((info[key] for key in _VERSION_KEYS if info.get(key)), None)

    def fresh_version(self) -> object:
        self._forget()
        return self.version()

    def _forget(self) -> None:
        self.info.clear()
        self.filesystem.invalidate_cache(self.path)

    def is_outdated(self) -> bool:
        return self.archive is not None and self.archive.has_changed()

    def modified(self) -> float:
        stated = _stated_time(self._info())
        return time.time() if stated is None else stated

    def has_time(self) -> bool:
        return _stated_time(self._info()) is not None


def _stated_time(info: dict[str, Any]) -> float | None:
    stamp = info.get("LastModified") or info.get("mtime") or info.get("date_time")
    with suppress(ValueError):
        if commit := info.get("last_commit"):
            stamp = commit.date
        elif header := info.get("Last-Modified"):
            from email.utils import parsedate_to_datetime

            stamp = parsedate_to_datetime(header)
        elif isinstance(stamp, tuple):
            stamp = datetime(*stamp)
    if isinstance(stamp, datetime):
        return stamp.timestamp()
    return stamp if isinstance(stamp, int | float) else None
