"""Replay Hugging Face Trainer and TRL logs into TensorBoard, MLflow, Weights & Biases or Trackio."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from exporters.api import export, inspect, plot, read, remove, verify, watch
    from exporters.backends.registry import BackendInfo, list_backends
    from exporters.callback.hooks import ReplayCallback
    from exporters.errors import ReplayError, SourceError, TrackerError, UsageError
    from exporters.inspection import Inspection, MetricSummary
    from exporters.model import Entry, Result, RuleResult, Run

__all__ = [
    "BackendInfo",
    "Entry",
    "Inspection",
    "MetricSummary",
    "ReplayCallback",
    "ReplayError",
    "Result",
    "RuleResult",
    "Run",
    "SourceError",
    "TrackerError",
    "UsageError",
    "export",
    "inspect",
    "list_backends",
    "plot",
    "read",
    "remove",
    "verify",
    "watch",
]

_MODULES = ("errors", "model", "backends.registry", "inspection", "api", "callback.hooks")  # the lightest first


def __getattr__(name: str) -> object:
    """Imports on first use, so that `--help` costs next to nothing."""
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f"exporters.{module}"), name, None):
                return found
    raise AttributeError(f"module 'exporters' has no attribute {name!r}")
