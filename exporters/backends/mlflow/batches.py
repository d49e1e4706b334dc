"""Sends points in the batches that MLflow stores fastest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric

from exporters.backends import Entry
from exporters.backends.mlflow.connection import Connection
from exporters.backends.mlflow.limits import POINTS_PER_REQUEST, REQUESTS_IN_FLIGHT

_WINDOW = 100_000  # points sorted at a time


def send_points(connection: Connection, run_id: str, entries: Iterable[Entry]) -> None:
    def send(batches: list[list[tuple[Any, ...]]]) -> None:
        for batch in batches:
            _send(connection, run_id, [Metric(*point) for point in batch])

    if not connection.is_server:
        for window in _windows(entries):
            send(list(_batches(window.values())))
        return
    with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
        for window in _windows(entries):
            # Each series stays on one thread: a server that meets one twice at once can lose its latest value.
            series = list(window.values())
            lanes = [list(_batches(series[lane::REQUESTS_IN_FLIGHT])) for lane in range(REQUESTS_IN_FLIGHT)]
            list(pool.map(send, lanes if sum(map(len, series)) > POINTS_PER_REQUEST else [list(_batches(series))]))


def _windows(entries: Iterable[Entry]) -> Iterator[dict[str, list[tuple[Any, ...]]]]:
    """Points by series. MLflow updates a row for each name in a batch, so a batch should have few names."""
    window: defaultdict[str, list[tuple[Any, ...]]] = defaultdict(list)
    size = 0
    for step, time_ms, names, values, *_ in entries:
        for name, value in zip(names, values):
            window[name].append((name, float(value), time_ms, step))
        size += len(names)
        if size >= _WINDOW:
            yield window
            window.clear()
            size = 0
    yield window


def _batches(series: Iterable[list[tuple[Any, ...]]]) -> Iterator[list[tuple[Any, ...]]]:
    points = chain.from_iterable(series)
    while batch := list(islice(points, POINTS_PER_REQUEST)):
        yield batch


def _send(connection: Connection, run_id: str, metrics: list[Metric]) -> None:
    def rest(client: MlflowClient) -> None:
        """A batch that failed may be stored in part or whole, and not every store drops a repeat."""
        names = {metric.key for metric in metrics} & client.get_run(run_id).data.metrics.keys()
        held = {
            (name, point.timestamp, point.step)
            for name in names
            for point in connection.call(lambda client, name=name: client.get_metric_history(run_id, name))  # type: ignore[misc]
        }
        client.log_batch(run_id, [m for m in metrics if (m.key, m.timestamp, m.step) not in held], synchronous=True)

    connection.call(lambda client: client.log_batch(run_id, metrics, synchronous=True), rest)
