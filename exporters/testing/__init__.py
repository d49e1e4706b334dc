"""The backend contract as pytest tests. docs/internals/writing-a-backend.md shows how to run them."""

from exporters.testing.abilities import (
    BaselinesContract,
    FilesContract,
    ListingContract,
    LiveRunsContract,
    LookAheadContract,
    OfflineModeContract,
    QuickVerifyContract,
    RemovalContract,
    TablesContract,
)
from exporters.testing.append_refusal import AppendRefusalContract
from exporters.testing.contract import BackendContract

__all__ = [
    "AppendRefusalContract",
    "BackendContract",
    "BaselinesContract",
    "FilesContract",
    "ListingContract",
    "LiveRunsContract",
    "LookAheadContract",
    "OfflineModeContract",
    "QuickVerifyContract",
    "RemovalContract",
    "TablesContract",
]
