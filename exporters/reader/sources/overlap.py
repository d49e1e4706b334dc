"""Waits for several servers' answers at once."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from operator import attrgetter
from typing import TypeVar

MOST_THREADS = 16
_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.2  # on Windows, Ctrl-C does not end a wait

Item = TypeVar("Item")
Output = TypeVar("Output")


class _Worker(threading.Thread):
    """A daemon thread, unlike an executor's, so that a silent server cannot hold up the exit after Ctrl-C."""


def side_by_side(
    work: Callable[[Item], Output],
    items: Iterable[Item],
    may_overlap: Callable[[Item], bool] = attrgetter("may_overlap"),
) -> Iterator[Output]:
    """Like `map`, in order and in errors. The items that may not overlap are done on the caller's thread."""
    items = list(items)
    if len(items) < 2 or isinstance(threading.current_thread(), _Worker):  # a worker starts no more of them
        yield from map(work, items)
        return
    futures: dict[int, Future[Output]] = {place: Future() for place, item in enumerate(items) if may_overlap(item)}
    waiting = deque((items[place], future) for place, future in futures.items())
    try:
        for _ in range(min(len(futures), MOST_THREADS)):
            _Worker(target=_work_off, args=(work, waiting), daemon=True).start()
        for place, item in enumerate(items):
            yield _result_of(futures.pop(place)) if place in futures else work(item)
    finally:
        waiting.clear()


def _work_off(work: Callable[[Item], Output], waiting: deque[tuple[Item, Future[Output]]]) -> None:
    while True:
        try:
            item, future = waiting.popleft()
        except IndexError:
            return
        try:
            future.set_result(work(item))
        except BaseException as error:
            future.set_exception(error)


def _result_of(future: Future[Output]) -> Output:
    while not future.done():
        wait([future], _SECONDS_BETWEEN_SIGNAL_CHECKS)
    return future.result()
