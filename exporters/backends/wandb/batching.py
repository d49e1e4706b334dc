"""Two ways to make one query serve many runs, each of which has a thread of its own."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from itertools import islice
from typing import Any

from exporters.backends.wandb import limits
from exporters.backends.wandb.retry_policy import settle

Query = Callable[[list[str]], list[Any]]  # from keys to the runs that have any of them
_COLLECTING_SECONDS = 0.25


class ReadAhead:
    """Asks for a key along with those that are expected next. Each key's answer is used once."""

    def __init__(self, query: Query) -> None:
        self._query, self._lock = query, threading.Lock()
        self._expected: dict[str, None] = {}
        self._answers: dict[str, Future[list[Any]]] = {}

    def expect(self, keys: Iterable[str]) -> None:
        self._expected = dict.fromkeys(keys)

    def ask(self, key: str) -> list[Any]:
        """The runs with this key, among others."""
        keys = []
        with self._lock:
            if key not in self._answers:
                self._expected.pop(key, None)
                keys = [key, *islice(self._expected, limits.RUNS_PER_QUERY - 1)]
                self._answers |= dict.fromkeys(keys, Future())
                for each in keys[1:]:
                    del self._expected[each]
            answer = self._answers.pop(key)
        if keys:
            settle(answer, lambda: self._query(keys))
        return answer.result()


class SharedPoll:
    """Collects the keys that threads ask for into the next query, so no answer is older than its question."""

    def __init__(self, query: Query, is_throttled: Callable[[], bool]) -> None:
        self._query, self._is_throttled = query, is_throttled
        self._lock, self._one_at_a_time = threading.Lock(), threading.Lock()
        self._keys: list[str] = []
        self._answer: Future[list[Any]] = Future()
        self._all_keys: set[str] = set()
        self._sent_at = self._due_at = -math.inf

    def ask(self, key: str) -> list[Any]:
        """The run with this key, among others."""
        with self._lock:
            is_first, answer = not self._keys, self._answer
            self._keys.append(key)
            self._all_keys.add(key)
        if is_first:
            with self._one_at_a_time:
                self._keep_pace()
                with self._lock:
                    keys, self._keys, self._answer = self._keys, [], Future()
                settle(answer, lambda: self._query(keys))
        return answer.result()

    def _keep_pace(self) -> None:
        now, interval = time.monotonic(), limits.SECONDS_BETWEEN_POLLS
        self._due_at = max(self._due_at + interval, now - interval * limits.POLLS_IN_A_BURST)
        time.sleep(max(self._due_at - now, self._sent_at + self._least_gap() - now, 0))
        self._sent_at = time.monotonic()

    def _least_gap(self) -> float:
        if self._is_throttled():
            return limits.SECONDS_BETWEEN_THROTTLED_POLLS
        return _COLLECTING_SECONDS if len(self._all_keys) > 1 else 0
