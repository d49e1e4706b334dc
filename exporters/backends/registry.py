"""Finds backends by entry point, and imports one only when it is named."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from inspect import getattr_static
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from exporters.backends.abilities import WithListing, WithLiveRuns, WithLookAhead, WithQuickVerify
from exporters.backends.contract import Backend, Target
from exporters.errors import TrackerError, UsageError
from exporters.support.redact import scrub
from exporters.support.wording import cause

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "trainer_replay.backends"
# As in pyproject.toml. Searching every installed package for entry points takes longer than a small export.
BUILT_IN = {
    "tensorboard": "exporters.backends.tensorboard.backend:TensorBoardBackend",
    "mlflow": "exporters.backends.mlflow.backend:MlflowBackend",
    "wandb": "exporters.backends.wandb.backend:WandbBackend",
    "trackio": "exporters.backends.trackio.backend:TrackioBackend",
    "memory": "exporters.backends.memory:InMemoryBackend",
}

# Nothing calls or reads these any more. A plugin that relies on one is refused, or its runs would be wrong in silence.
_RENAMED_METHODS = {"held_as": "stored_value", "spell": "stored_details", "limits": "loss_notices"}
_ABILITY_METHODS = {
    "records": WithListing,
    "live_runs": WithLiveRuns,
    "look_ahead": WithLookAhead,
    "find_again": WithQuickVerify,
    "holds_exactly": WithQuickVerify,
}
_CAPABILITY_ATTRIBUTES = "holds_text keeps_rows axis_by_companion axis_remark jobs append_refusal remark view"


@dataclass(frozen=True)
class BackendInfo:
    name: str
    description: str
    problem: str | None  # why it cannot be used, and what to do about it


def installed() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    return {point.name: point for point in sorted(entry_points(group=GROUP), key=lambda point: point.name)}


@cache
def backend_class(name: str) -> type[Backend]:
    if name not in BUILT_IN and name not in (points := installed()):
        raise UsageError(f"there is no backend called {scrub(name)!r}; installed: {', '.join(points)}")
    try:
        loaded = resolve_name(BUILT_IN[name]) if name in BUILT_IN else points[name].load()
    except (Exception, SystemExit) as error:
        raise TrackerError(f"the {name} backend failed to import: {type(error).__name__}: {cause(error)}") from error
    if not (isinstance(loaded, type) and issubclass(loaded, Backend)):
        raise TrackerError(f"the {name} backend is not a subclass of exporters.backends.Backend")
    for old, new in _RENAMED_METHODS.items():
        if callable(getattr(loaded, old, None)) and getattr_static(loaded, new) is vars(Backend)[new]:
            raise _outdated(name, f"rename its method {old} to {new}")
    for method, ability in _ABILITY_METHODS.items():
        if callable(getattr(loaded, method, None)) and not issubclass(loaded, ability):
            raise _outdated(name, f"it has the method {method}, so it must inherit {ability.__name__}")
    return loaded


def usable_backend(name: str) -> type[Backend]:
    backend = backend_class(name)
    for module, requirement in backend.requires.items():
        spec = find_spec(module)
        if spec is None or spec.origin is None:  # a ./wandb folder of runs passes for a namespace package
            raise TrackerError(f"the {name} backend needs {module}; install {requirement}")
    return backend


def open_backend(name: str, target: Target) -> Backend:
    backend = usable_backend(name).open(target)
    if backend.capabilities is Backend.capabilities:
        for attribute in _CAPABILITY_ATTRIBUTES.split():
            if hasattr(backend, attribute):
                backend.shut_down()
                raise _outdated(
                    name, f"assign `capabilities = Capabilities(...)` in place of its attribute {attribute}"
                )
    return backend


def _outdated(name: str, step: str) -> TrackerError:
    return TrackerError(f"the {name} backend was written for trainer-replay 0.1: {step} (see the changelog)")


def list_backends() -> list[BackendInfo]:
    """The installed backends, each with the reason if it cannot be used."""
    found = []
    for name in installed():
        description, problem = "", None
        try:
            description = (backend_class(name).__doc__ or "").strip().partition("\n")[0]
            usable_backend(name)
        except TrackerError as error:
            problem = str(error)
        found.append(BackendInfo(name, description, problem))
    return found
