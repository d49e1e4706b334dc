"""Fits params, tags and results into what a service takes."""

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from exporters.backends import Details, TrackerError, numbered, short_list, without_secrets
from exporters.backends.mlflow import limits
from exporters.backends.mlflow.limits import legal_name, numbered_in_any_case
from exporters.backends.mlflow.services import Service
from exporters.backends.mlflow.tags import OURS, RESULT, REVISION

_ESSENTIAL_PARAMS = (
    *("learning_rate", "seed", "per_device_train_batch_size", "train_batch_size"),
    *("_name_or_path", "base_model_name_or_path", "model_type"),
)
_USEFUL_PARAMS = (
    *("gradient_accumulation_steps", "num_train_epochs", "max_steps", "lr_scheduler_type", "optim", "weight_decay"),
    *("warmup_steps", "warmup_ratio", "architectures", "hidden_size", "num_hidden_layers", "r", "lora_alpha"),
)


def without_nul(text: str) -> str:
    """Replaces NUL: PostgreSQL refuses it, and a server does not tell which database it has."""
    return text.replace("\0", "\N{REPLACEMENT CHARACTER}")


@dataclass(frozen=True)
class Fitting:
    service: Service
    notices: list[str]
    given_params: Collection[str] = ()

    def fit(self, details: Details) -> Details:
        service = self.service
        tags = {**self._tags_of_the_environment(), **details.tags}
        if reserved := [key for key in tags if key.startswith((OURS, RESULT))]:
            raise TrackerError(f"tags that start with {OURS} or {RESULT} are our own: {short_list(reserved)}")
        room = service.most_tags and service.most_tags - limits.SPARE_TAGS
        reason = f"{service.title} takes {service.most_tags} tags, with its own and ours"
        tags = self._first(room, tags, reason)
        results = self._first(room and room - len(tags), details.results, reason)
        return Details(
            self._spelled(self._params_that_fit(details.params), limits.NAME_LENGTH, service.param_length),
            self._spelled(tags, service.tag_name_length, service.tag_length),
            self._spelled(results, service.tag_name_length, service.tag_length),
        )

    def _tags_of_the_environment(self) -> dict[str, Any]:
        try:
            tags = json.loads(os.environ.get("MLFLOW_TAGS") or "{}")
        except ValueError:
            tags = None
        if not isinstance(tags, dict):
            raise TrackerError('MLFLOW_TAGS must be a JSON object, such as {"team": "nlp"}')
        withheld: list[str] = []
        tags = without_secrets(tags, withheld)
        if withheld:
            self.notices.append(f"withheld what looks like a secret in MLFLOW_TAGS: {short_list(withheld)}")
        return tags

    def _params_that_fit(self, params: Mapping[str, Any]) -> Mapping[str, Any]:
        params = _most_informative_first(params, self.given_params)
        if asked := os.environ.get("MLFLOW_MAX_LOG_PARAMS"):
            if not asked.isdecimal():
                raise TrackerError(f"MLFLOW_MAX_LOG_PARAMS must be a whole number, not {asked}")
            params = self._first(int(asked), params, f"MLFLOW_MAX_LOG_PARAMS is {asked}")
        most = self.service.most_params
        if most is None or len(params) <= most:
            return params
        return self._first(most - limits.SPARE_PARAMS, params, f"{self.service.title} takes {most:,} params")

    def _first(self, count: int | None, fields: Mapping[str, Any], reason: str) -> dict[str, Any]:
        keys = list(fields)
        if count is not None and len(keys) > count:
            self.notices.append(f"{reason}, so these are left out: {short_list(keys[count:])}")
        return {key: fields[key] for key in keys[:count]}

    def _spelled(self, fields: Mapping[str, Any], name_length: int, length: int) -> dict[str, str]:
        """The fields with legal names, and as text of at most `length` characters."""
        title = self.service.title
        names = self._names(fields, name_length)
        texts = {name: str(fields[key]) for name, key in names.items()}
        if renamed := [f"{key} as {name}" for name, key in names.items() if key != name]:
            self.notices.append(f"{title} does not take every name, so it has {short_list(renamed)}")
        if cut := [name for name, text in texts.items() if len(text) > length]:
            self.notices.append(f"{title} keeps only the first {length:,} characters of {short_list(cut)}")
        if with_nul := [name for name, text in texts.items() if "\0" in text]:
            self.notices.append(f"not every database takes NUL, so U+FFFD stands for it in {short_list(with_nul)}")
        return {name: without_nul(text[:length]) for name, text in texts.items()}

    def _names(self, fields: Mapping[str, Any], length: int) -> dict[str, str]:
        """The key for each name. Keys that are legal as they are choose first."""

        def legal(key: str) -> str:
            name = legal_name(key, length)
            return name + "_" if self.service.writes_tags_once and REVISION.fullmatch(name) else name

        free_name = numbered_in_any_case if self.service.ignores_case else numbered
        names: dict[str, str] = {}
        for key in sorted(fields, key=lambda key: legal(key) != key):
            names[free_name(legal(key), names)] = key
        return names


def _most_informative_first(params: Mapping[str, Any], given: Collection[str]) -> dict[str, Any]:
    """The given and well-known params, then the rest backwards: the model's come first, and tell the least."""
    keys = [*given, *_ESSENTIAL_PARAMS, *_USEFUL_PARAMS, *reversed(list(params))]
    return {key: params[key] for key in keys if key in params}
