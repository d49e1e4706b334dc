"""The backend contract as pytest tests. docs/writing-a-backend.md shows how to run them."""

from exporters.testing.contract import BackendContract

__all__ = ["BackendContract"]
