"""Hyper-parameters and final results, from the small files beside a state file."""

import json
import math
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import IO, Any

from exporters.errors import SourceError
from exporters.reader.formats.pickle_walk import Instance, read_arguments
from exporters.reader.limits import (
    MAX_DEPTH,
    MAX_SIDE_FILE_BYTES,
    MAX_SIDE_FILE_VALUES,
    NOT_A_FILE,
    TOO_DEEP,
    Malformed,
)
from exporters.reader.sources.cache import ETagCache
from exporters.reader.sources.failures import Missing, ReadFailure, Refused, open_consistently, retrying
from exporters.reader.sources.locations import Location
from exporters.reader.sources.overlap import side_by_side
from exporters.support.log import logger
from exporters.support.redact import as_checksummed, is_hidden_alike_for_identity, scrub_for_identity, without_secrets
from exporters.trainer import CHECKSUMMED_ARGUMENTS

ARGUMENTS = "training_args.bin"
RESULTS = "all_results.json"
PARAM_FILES = ("adapter_config.json", "config.json", ARGUMENTS)  # later ones win
SPLIT_RESULTS = ("eval_results.json", "test_results.json", "predict_results.json")  # all_results.json sums them up
SIDE_FILES = (*PARAM_FILES, RESULTS, *SPLIT_RESULTS)

_RUNTIME_STATE = ("distributed_state", "deepspeed_plugin", "hf_deepspeed_config")


@dataclass
class SideFiles:
    contents: dict[str, dict[str, Any]] = field(default_factory=dict)
    withheld: dict[str, list[str]] = field(default_factory=dict)  # by file, the fields that held a secret
    problems: dict[str, str] = field(default_factory=dict)
    failures: list[ReadFailure] = field(default_factory=list)

    @property
    def params(self) -> dict[str, Any]:
        return {key: value for name in PARAM_FILES for key, value in self.contents.get(name, {}).items()}

    def makes_needless(self, name: str) -> bool:
        return name in SPLIT_RESULTS and (RESULTS in self.contents or RESULTS in self.problems)

    @property
    def results(self) -> dict[str, dict[str, Any]]:
        """The final results, by file."""
        return {name: self.contents[name] for name in (RESULTS, *SPLIT_RESULTS) if name in self.contents}


def read_side_files(folders: Mapping[Location, frozenset[str] | None]) -> dict[Location, SideFiles]:
    """The side files of each folder, which comes with the names in it. Without those, each file is tried."""
    downloads = ETagCache()
    sides = side_by_side(lambda folder: _read_folder(folder, folders[folder], downloads), folders)
    return dict(zip(folders, sides, strict=True))


def _read_folder(folder: Location, names: frozenset[str] | None, downloads: ETagCache) -> SideFiles:
    side = SideFiles()
    for name in SIDE_FILES:
        if side.makes_needless(name) or (names is not None and name not in names):
            continue
        location = folder.child(name)
        try:
            side.contents[name], side.withheld[name] = retrying(location, partial(_read, location, downloads))
        except SourceError as error:
            logger.debug("skipped %s", error)
            if isinstance(error, Missing) or (names is None and isinstance(error, Refused)):
                continue
            side.problems[name] = f"left out {error}"
            if isinstance(error, ReadFailure):
                side.failures.append(error)
    return side


def _read(location: Location, downloads: ETagCache) -> tuple[dict[str, Any], list[str]]:
    if location.is_stream() or (location.is_local and location.is_folder()):
        raise Malformed(NOT_A_FILE)
    logger.debug("reading %s", location.label)
    if location.is_local:
        with open_consistently(location) as file:
            return _parse(location.name, _up_to_the_limit(file))
    return _parse(location.name, downloads.content(location, _download))


def _download(location: Location) -> bytes:
    """Reads a side file with no check for changes, since a server sends so small a file in one answer."""
    with location.open() as file:
        return _up_to_the_limit(file)


def _up_to_the_limit(file: IO[bytes]) -> bytes:
    data = b""
    while len(data) <= MAX_SIDE_FILE_BYTES and (more := file.read(1 << 20)):
        data += more
    return data


def withheld_from(name: str, data: bytes) -> list[str]:
    """The fields of a side file that hold a secret."""
    if name == ARGUMENTS:  # with the private fields, which are no hyper-parameters but are in the file
        withheld: list[str] = []
        without_secrets(to_strict_json(read_arguments(data)), withheld)
        return withheld
    return _parse(PARAM_FILES[0], data)[1]  # as plain JSON, whichever metrics it has


def _load_json(data: bytes) -> Any:
    try:
        return json.loads(data)
    except RecursionError:
        raise Malformed(TOO_DEEP) from None
    except UnicodeError:
        raise
    except ValueError as error:
        raise Malformed(f"it is not valid JSON ({error})") from None


@lru_cache(8)  # every checkpoint of a run holds the same bytes
def _parse(name: str, data: bytes) -> tuple[dict[str, Any], list[str]]:
    if len(data) > MAX_SIDE_FILE_BYTES:
        raise Malformed(f"it is larger than the limit of {MAX_SIDE_FILE_BYTES >> 20} MB")
    if data.startswith(b"version https://git-lfs"):
        raise Malformed("it is a Git LFS pointer")
    if name == ARGUMENTS:
        fields = read_arguments(data)
        fields = {key: fields[key] for key in fields if not _as_text(key).startswith("_") and key not in _RUNTIME_STATE}
    elif not isinstance(fields := _load_json(data), dict):
        raise Malformed("it is not a JSON object")
    elif name in SPLIT_RESULTS and not any(key.startswith(("eval_", "test_", "predict_")) for key in fields):
        raise Malformed("it has none of a Trainer's metrics")  # evaluation tools use these names too
    withheld: list[str] = []
    return without_secrets(to_strict_json(fields), withheld), withheld


def to_strict_json(fields: Mapping[Any, Any]) -> dict[str, Any]:
    """A copy that is strict JSON. A pickle can hold cycles, and can name one list a billion times."""
    budget = MAX_SIDE_FILE_VALUES

    def convert(value: Any, depth: int) -> Any:
        nonlocal budget
        budget -= 1 + (len(value) // 32 if isinstance(value, str) else 0)
        if depth > MAX_DEPTH or budget < 0:
            raise Malformed(TOO_DEEP if budget >= 0 else f"it has more than {MAX_SIDE_FILE_VALUES:,} values")
        if isinstance(value, Instance):
            return convert(value.state, depth + 1)
        if isinstance(value, Mapping):
            return {convert(_as_text(key), depth): convert(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [convert(item, depth + 1) for item in value]
        if isinstance(value, float) and not math.isfinite(value):
            return json.dumps(value)
        if value is None or isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 1000):
            return value
        return _as_text(value)

    return dict(convert(fields, 0))


def _as_text(value: Any) -> str:
    try:
        return str(value).encode(errors="backslashreplace").decode()
    except ValueError:
        raise Malformed("it holds a number with thousands of digits") from None


def traits(params: Mapping[str, Any]) -> dict[str, int]:
    params = as_checksummed(params)
    known = {name: params[name] for name in CHECKSUMMED_ARGUMENTS if params.get(name) not in (None, "")}
    # A resumed run names its own checkpoint as the model.
    known = {name: value for name, value in known.items() if not re.search(r"checkpoint-\d+", str(value))}
    known = {name: value for name, value in known.items() if is_hidden_alike_for_identity(str(value))}
    return {name: zlib.crc32(scrub_for_identity(str(value)).encode()) for name, value in known.items()}
