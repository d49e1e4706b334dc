"""What a backend is written against. docs/writing-a-backend.md is the guide."""

from exporters.backends.capabilities import Capabilities
from exporters.backends.contract import Backend, Details, NewRun, Point, Record, StoredRun, Target

__all__ = ["Backend", "Capabilities", "Details", "NewRun", "Point", "Record", "StoredRun", "Target"]
