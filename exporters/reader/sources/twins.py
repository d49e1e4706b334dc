"""Downloads once what a bucket holds many times: every checkpoint of a run has the same side files."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable

from exporters.reader.sources.locations import Location

_MOST_BYTES_KEPT = 1 << 16  # of one file


class Twins:
    def __init__(self) -> None:
        self._contents: dict[str, bytes] = {}
        self._turns: dict[str, threading.Lock] = {}

    def content(self, location: Location, download: Callable[[Location], bytes]) -> bytes:
        """An ETag is often the content's MD5. It is trusted only once a download has shown that it is."""
        if (tag := location.listed_tag) is None:
            return download(location)
        with self._turns.setdefault(tag, threading.Lock()):
            if tag in self._contents:
                return self._contents[tag]
            data = download(location)
            if len(data) <= _MOST_BYTES_KEPT and hashlib.md5(data, usedforsecurity=False).hexdigest() == tag:
                self._contents[tag] = data
            return data
