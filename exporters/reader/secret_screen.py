"""Looks through a file that is to be published whole for what we withhold from a run."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from exporters.reader.formats.compression import decompressed
from exporters.reader.formats.side_files import SIDE_FILES, withheld_from
from exporters.reader.limits import MAX_SIDE_FILE_BYTES, Malformed
from exporters.support.redact import first_secret
from exporters.support.wording import short_list

_CHUNK_BYTES = 1 << 20
_OVERLAP = 1000  # characters, so that a secret which straddles two chunks is seen whole
_VOCABULARY = re.compile(r"(tokenizer|vocab|added_tokens)\.json")  # in which "password" is a word


def secret_in(path: Path, alive: Callable[[], None]) -> str | None:
    """Why the file must not be published, if so. Binary files, such as weights, are not looked into."""
    try:
        with path.open("rb") as packed, decompressed(packed) as file:
            name = path.name.removesuffix(".gz")
            if name in SIDE_FILES:
                places = withheld_from(name, file.read(MAX_SIDE_FILE_BYTES + 1))
            else:
                places = next(filter(None, (_places(text, name) for text in _texts(file, name, alive))), [])
    except (Malformed, UnicodeError) as error:
        return f"it cannot be checked for secrets, since {error}"
    return f"it holds what looks like a secret in {short_list(dict.fromkeys(places))}" if places else None


def _texts(file: IO[bytes], name: str, alive: Callable[[], None]) -> Iterator[str]:
    start = _chunk(file)
    is_timed_file = "tfevents" in name or name.endswith(".wandb")  # binary, but with the training arguments as text
    encoding = "utf-8" if is_timed_file else json.detect_encoding(start)
    decode = codecs.getincrementaldecoder(encoding)("replace").decode
    text = decode(start)
    if _is_binary(text) and not is_timed_file:
        return
    yield text
    while chunk := _chunk(file):
        alive()
        overlap = text[-_OVERLAP:]
        text = overlap[overlap.find("\n", 0, _OVERLAP // 2) + 1 :] + decode(chunk)
        yield text


def _chunk(file: IO[bytes]) -> bytes:
    """The next chunk, up to a line's end if one is near, since half a placeholder looks like a secret."""
    return file.read(_CHUNK_BYTES) + file.readline(_OVERLAP)


def _is_binary(start: str) -> bool:
    """True if the file's very beginning is no text. A crash can leave NULs further on in a log."""
    return "\0" in start[:200] or start[:200].count("\ufffd") > 20


def _places(text: str, name: str) -> list[str]:
    found = first_secret(text, is_vocabulary=bool(_VOCABULARY.fullmatch(name)))
    return [] if found is None else [found or "its text"]
