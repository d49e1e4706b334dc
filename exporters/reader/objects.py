"""A Trainer, its state or its history in memory, as the folder that the Trainer would save. So it is the same run."""

import io
import json
import pickle
import posixpath
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePath
from typing import IO, Any

from exporters.reader.discover import STATE_NAME
from exporters.reader.formats.side_files import ARGUMENTS
from exporters.reader.sources.locations import Location, NonLocalLocation
from exporters.support.log import warn

_TORCH_PICKLE_PROTOCOL = 2


@dataclass(frozen=True)
class MemoryLocation(NonLocalLocation):
    files: Mapping[str, bytes] = field(default_factory=dict, compare=False, repr=False)  # by name, in one folder
    identity: object = field(default_factory=object, repr=False)

    @property
    def parent(self) -> Location:
        return replace(self, path=posixpath.dirname(self.path))

    def child(self, name: str) -> Location:
        return replace(self, path=posixpath.join(self.path, name))

    def is_folder(self) -> bool:
        return "/" not in self.path

    def children(self) -> list[tuple[Location, bool]]:
        return [(self.child(name), False) for name in self.files]

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return io.BytesIO(self._content())

    def version(self) -> object:
        return len(self._content())

    def has_time(self) -> bool:
        return False

    def _content(self) -> bytes:
        if self.name not in self.files:
            raise FileNotFoundError(self.name)
        return self.files[self.name]


def as_location(source: Any) -> Location | None:
    """A copy of a Trainer, a state or a history, known by its shape. None if it is no such object."""
    if hasattr(getattr(source, "state", None), "log_history"):
        arguments = getattr(source, "args", None)
        files = param_files(arguments, getattr(source, "model", None)) | {STATE_NAME: as_saved(vars(source.state))}
        return state_among(files, "the Trainer", PurePath(getattr(arguments, "output_dir", None) or "").name)
    if hasattr(source, "log_history"):
        return _state_file("the Trainer's state", vars(source))
    if isinstance(source, Mapping) and "log_history" in source:
        return _state_file("the state", source)
    if isinstance(source, list | tuple) and source and all(map(_is_entry, source)):
        return _state_file("the history", {"log_history": source})
    return None


def _is_entry(item: object) -> bool:
    return isinstance(item, Mapping) and "log_history" not in item


def _state_file(label: str, state: Mapping[str, Any]) -> Location:
    return state_among({STATE_NAME: as_saved(state)}, label, "")


def state_among(files: Mapping[str, bytes], label: str, folder_name: str) -> Location:
    return MemoryLocation(folder_name or "run", label, files).child(STATE_NAME)


def as_saved(state: Mapping[str, Any]) -> bytes:
    return json.dumps(state, default=_plain).encode()


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)  # tensors, and NumPy's numbers


def param_files(arguments: Any, model: Any) -> dict[str, bytes]:
    """The side files that a checkpoint would have, less any that cannot be made."""
    makers = {
        ARGUMENTS: partial(_arguments_file, arguments),
        "config.json": partial(_config_file, model),
        "adapter_config.json": partial(_adapter_file, model),
    }
    files = {}
    for name, make in makers.items():
        try:
            if content := make():
                files[name] = content
        except Exception as error:  # from the user's own classes, so the message may hold anything
            warn(f"left out the hyper-parameters of {name}, since copying them raised {type(error).__name__}")
    return files


def _arguments_file(arguments: Any) -> bytes | None:
    """The arguments as a pickle, to be walked like a saved one: spelled alike, and with secrets withheld."""
    if not arguments:
        return None
    return _pickled(arguments) or _pickled(_picklable(vars(arguments)))


def _pickled(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value, _TORCH_PICKLE_PROTOCOL)
    except Exception:  # each object refuses in its own way
        return None


def _picklable(value: Any) -> Any:
    """The value, with the name of its type in place of a lambda, a lock and the like."""
    if _pickled(value):
        return value
    if isinstance(value, Mapping):
        return {key: _picklable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_picklable, value))
    return f"<{type(value).__name__}>"


def _config_file(model: Any) -> bytes | None:
    config: Any = getattr(model, "config", None)
    return config.to_json_string().encode() if hasattr(config, "to_json_string") else None


def _adapter_file(model: Any) -> bytes | None:
    """The adapter's config, less the fields that PEFT sets only when it saves, since a param cannot change."""
    adapters = getattr(model, "peft_config", None)
    if not adapters:
        return None
    fields = adapters.get("default", next(iter(adapters.values()))).to_dict()
    set_on_saving = ["inference_mode", "auto_mapping"]
    if not fields.get("base_model_name_or_path"):
        set_on_saving.append("base_model_name_or_path")
    return as_saved({key: value for key, value in fields.items() if key not in set_on_saving})
