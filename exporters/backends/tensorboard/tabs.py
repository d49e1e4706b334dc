"""A run's details, for the HParams and Text tabs."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from exporters.backends import Details
from exporters.backends.tensorboard import limits
from exporters.backends.tensorboard.events import text_value
from exporters.backends.tensorboard.values import as_markdown


def hparams_value(details: Details, start_ms: int) -> Any:
    data = HParamsPluginData()
    data.session_start_info.start_time_secs = start_ms / 1000
    for key, value in {**{f"tag/{key}": tag for key, tag in details.tags.items()}, **details.params}.items():
        cell = data.session_start_info.hparams[key]
        if isinstance(value, bool):
            cell.bool_value = value
        elif isinstance(value, float) or (isinstance(value, int) and abs(value) <= limits.HPARAM_INTEGER):
            cell.number_value = value
        else:
            cell.string_value = str(value)
    plugin = {"plugin_name": "hparams", "content": data.SerializeToString()}
    return Summary.Value(tag="_hparams_/session_start_info", metadata={"plugin_data": plugin})


def text_values(held: Details, details: Details, prefix: str) -> Iterator[Any]:
    parts: dict[str, tuple[Mapping[str, Any], Mapping[str, Any]]] = {
        "args": (held.params, details.params),
        "tags": (held.tags, details.tags),
        "outcome": (held.results, details.results),
    }
    for tag, (old, new) in parts.items():
        if new != old:
            yield text_value(prefix + tag, as_markdown(json.dumps(new, indent=2, ensure_ascii=False, sort_keys=True)))
