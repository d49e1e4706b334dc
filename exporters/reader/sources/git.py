"""Asks git when files were committed, since a checkout gives them the time of the checkout.

A repository may be a stranger's, and its config and attributes can name commands. So git is asked only about its
objects, and never about the working tree, for which it would run filters and a file system monitor.
"""

import hashlib
import os
import re
import subprocess
import tempfile
import threading
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from functools import cache
from pathlib import Path

from exporters.reader.sources.locations import Location
from exporters.support.log import logger

_MOST_SECONDS = 10  # for one command; the files that it has not come to by then keep their own times
_CHUNK_BYTES = 1 << 20
_GIT = ("git", "--no-pager", "--literal-pathspecs", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
_NO_FETCHING = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}  # a partial clone would fetch what it lacks
_LOG = (
    *("log", "--stdin", "--format=%ct", "--encoding=UTF-8", "-z", "--raw", "--root", "--no-abbrev", "--no-renames"),
    *("--no-follow", "--no-show-signature", "--no-ext-diff", "--no-textconv", "--no-notes", "--no-color"),
)


def commit_times(files: Iterable[Location]) -> dict[Location, int]:
    """For each file that is as its repository has it, when it was last committed, in seconds since the Unix epoch."""

    @cache
    def repository_of(folder: Path) -> Path | None:
        if os.path.lexists(folder / ".git"):
            return folder
        return None if folder == folder.parent else repository_of(folder.parent)

    repositories: defaultdict[Path, dict[Location, bytes]] = defaultdict(dict)
    for file in files:
        if file.is_local and not file.is_stream():
            path = Path(os.path.realpath(file.path))
            if (repository := repository_of(path.parent)) and str(path).isprintable():  # git reads paths as lines
                repositories[repository][file] = os.fsencode(path.relative_to(repository).as_posix())
    times: dict[Location, int] = {}
    for repository, paths in repositories.items():
        try:
            blobs = _unchanged_blobs(repository, paths)
            committed = _times_of(repository, {(paths[file], blob) for file, blob in blobs.items()}) if blobs else {}
        except (OSError, ValueError) as error:
            logger.debug("could not ask git about %s: %s", repository, error)
        else:
            times |= {file: time for file, blob in blobs.items() if (time := committed.get((paths[file], blob)))}
    return times


def _unchanged_blobs(repository: Path, paths: Mapping[Location, bytes]) -> dict[Location, bytes]:
    """The ids of the files that HEAD has with the same content. An untracked one would cost the whole history."""
    command = "cat-file", "--batch-check=%(objectname) %(objectsize)"
    answers = b"".join(_output(repository, command, (b"HEAD:" + path for path in paths.values()))).splitlines()
    blobs = zip(paths, (answer.rpartition(b" ") for answer in answers))
    return {file: blob for file, (blob, _, size) in blobs if size.isdigit() and _is_content_of(file, blob, int(size))}


def _is_content_of(file: Location, blob: bytes, size: int) -> bool:
    digest = hashlib.new("sha1" if len(blob) == 40 else "sha256", b"blob %d\0" % size, usedforsecurity=False)
    has_other_line_ends = os.path.getsize(file.path) > size  # as a checkout on Windows gives it
    with file.open() as stored:
        while chunk := stored.read(_CHUNK_BYTES):
            chunk += stored.read(1) if chunk.endswith(b"\r") else b""
            digest.update(chunk.replace(b"\r\n", b"\n") if has_other_line_ends else chunk)
    return digest.hexdigest().encode() == blob


def _times_of(repository: Path, wanted: set[tuple[bytes, bytes]]) -> dict[tuple[bytes, bytes], int]:
    """The time of the last commit that gave each path its blob. The history is read no further back than that."""
    times: dict[tuple[bytes, bytes], int] = {}
    time = 0
    with closing(_output(repository, _LOG, [b"HEAD", b"--", *(path for path, _ in wanted)])) as output:
        fields = _fields(output)
        for field in fields:
            if not field.lstrip().startswith(b":"):
                time = int(field)
            elif (change := (next(fields, b""), field.split()[3])) in wanted:  # two modes, two blobs, and then the path
                times.setdefault(change, time)
                if len(times) == len(wanted):
                    break
    return times


def _fields(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split(b"\0")
        yield from whole


def _output(repository: Path, command: Iterable[str], lines: Iterable[bytes]) -> Generator[bytes, None, None]:
    """What a git command prints for these lines of input, as it comes. One that fails prints nothing more."""
    # In a hook, GIT_DIR and its like name another repository. The user's own config still holds.
    inherited = {name: value for name, value in os.environ.items() if not re.match("GIT_(?!CONFIG_)", name)}
    with tempfile.TemporaryFile() as given:
        given.writelines(line + b"\n" for line in lines)
        given.seek(0)
        with subprocess.Popen(
            [*_GIT, "-C", repository, *command],
            stdin=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=inherited | _NO_FETCHING | {"GIT_FLUSH": "1"},
            bufsize=0,
        ) as git:
            deadline = threading.Timer(_MOST_SECONDS, git.kill)
            deadline.start()
            try:
                while git.stdout and (chunk := git.stdout.read(_CHUNK_BYTES)):
                    yield chunk
            finally:
                deadline.cancel()
                git.kill()
