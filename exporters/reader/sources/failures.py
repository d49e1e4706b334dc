"""Tells a read that failed from a file whose content is bad, and tries again where that can help.

A plain `SourceError` is about content. A `ReadFailure` says nothing of the content, so no other file may stand in.
"""

import io
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import IO, TypeVar, cast

from google_crc32c import extend as crc32c_extend

from exporters.entries.spool import SpoolError
from exporters.errors import SourceError, is_our_bug, report_bug
from exporters.reader.limits import Malformed
from exporters.reader.sources.locations import Location
from exporters.support.log import logger
from exporters.support.redact import scrub
from exporters.support.wording import cause

RETRY_PAUSES_SECONDS = (0.25, 1.0)

_LASTING = (PermissionError, IsADirectoryError, NotADirectoryError, ValueError, ImportError, MemoryError)

T = TypeVar("T")
_CHUNK_BYTES = 1 << 20


class ReadFailure(SourceError):
    """The content was not seen."""


class Missing(ReadFailure):
    """There is no such file."""


class Outdated(ReadFailure):
    """What a search found no longer holds."""


class Refused(ReadFailure):
    """A server will not show the file. Many say the same of a file that is not there."""


class PassingFailure(ReadFailure):
    """Another try may succeed."""


@contextmanager
def reading(location: Location) -> Iterator[None]:
    """Turns whatever goes wrong into one sentence about `location`."""
    try:
        yield
    except SourceError:
        raise
    except Exception as error:
        raise _explain(error, location) from error


def retrying(location: Location, read: Callable[[], T]) -> T:
    """Like `reading`, but calls `read` again after a failure that may pass."""
    for pause in RETRY_PAUSES_SECONDS:
        try:
            with reading(location):
                return read()
        except PassingFailure as failure:
            logger.debug("trying again in %s s: %s", pause, failure)
            time.sleep(pause)
    with reading(location):
        return read()


def _is_of_damaged_archive(error: Exception) -> bool:
    from lzma import LZMAError
    from tarfile import TarError
    from zipfile import BadZipFile

    return isinstance(error, BadZipFile | TarError | zlib.error | LZMAError | EOFError)


def _explain(error: Exception, location: Location) -> SourceError:
    label = location.label
    if isinstance(error, Malformed):
        return SourceError(label, scrub(str(error)))
    if isinstance(error, UnicodeError):
        return SourceError(label, "it is not UTF-8 or UTF-16 text; save it as UTF-8")
    if not isinstance(error, OSError) and _is_of_damaged_archive(error):
        return SourceError(label, f"it cannot be read: {scrub(cause(error))}")
    if isinstance(error, SpoolError):
        return ReadFailure(label, cause(error))
    if is_our_bug(error):
        return ReadFailure(label, report_bug(error))
    # fsspec says "not found" of any HTTP failure, and keeps the real one as the cause.
    original = (error.__cause__ or error) if isinstance(error, FileNotFoundError) else error
    reason = scrub(cause(original))
    if _means_absent(error, original):
        return Missing(label, "no such file or folder" + ("" if original is error else f" ({reason})"))
    return _kind_of_failure(original, location)(label, f"it cannot be read: {reason}")


def _means_absent(error: Exception, original: BaseException) -> bool:
    if (status := _http_status(original)) is not None:
        return status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)
    if isinstance(original, FileNotFoundError):
        return True
    got_no_answer = isinstance(original, OSError) or type(original).__module__.startswith(("aiohttp", "asyncio"))
    return isinstance(error, FileNotFoundError) and not got_no_answer


def _kind_of_failure(error: BaseException, location: Location) -> type[ReadFailure]:
    status = _http_status(error)
    if status is not None and status >= HTTPStatus.BAD_REQUEST:
        is_busy = status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
        return PassingFailure if is_busy or status >= HTTPStatus.INTERNAL_SERVER_ERROR else Refused
    if isinstance(error, PermissionError) and not location.is_local:
        return Refused
    if isinstance(error, PermissionError) and sys.platform == "win32":  # also said of a file that is in use
        return PassingFailure
    if isinstance(error, _LASTING) or location.is_stream():
        return ReadFailure
    return PassingFailure


def _http_status(error: BaseException) -> int | None:
    """The error's HTTP status, where aiohttp or the Hub's client keeps it."""
    status = getattr(error, "status", None) or getattr(getattr(error, "response", None), "status_code", None)
    return status if isinstance(status, int) else None


class _ChecksummedReader(io.BufferedIOBase):
    """Keeps the size and the checksum of what was read through it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.size = 0
        self.checksum = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        data = self._file.read(-1 if size is None else size)
        self.size += len(data)
        self.checksum = crc32c_extend(self.checksum, data)
        return data


@contextmanager
def open_consistently(location: Location) -> Iterator[IO[bytes]]:
    """Opens a file, and raises `PassingFailure` at the end if it was rewritten meanwhile. It may grow, as logs do."""
    version = location.version()
    rewritten = PassingFailure(location.label, "it changed while it was being read; try again")
    try:
        with location.open() as file:
            reader = _ChecksummedReader(file)
            yield cast(IO[bytes], reader)
    except (Malformed, UnicodeError, SourceError):
        if location.fresh_version() != version:  # what seemed bad may be half of each version
            raise rewritten from None
        raise
    finally:
        if location.is_outdated():
            raise Outdated(location.label, "its archive changed while it was being read; try again")
    if location.listed_tag is not None:  # s3fs sends it as If-Match, so a read of a replaced file fails by itself
        return
    if location.fresh_version() != version and not _begins_with(location, reader):
        raise rewritten


def _begins_with(location: Location, earlier: _ChecksummedReader) -> bool:
    with location.open() as file:
        again = _ChecksummedReader(file)
        while again.size < earlier.size:
            if not again.read(min(_CHUNK_BYTES, earlier.size - again.size)):
                return False
    return again.checksum == earlier.checksum
