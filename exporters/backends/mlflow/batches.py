"""Sends points in the batches that MLflow stores fastest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric

from exporters.backends import Entry
from exporters.backends.mlflow.connection import Connection, Lag
from exporters.backends.mlflow.limits import REQUESTS_IN_FLIGHT

_WINDOW = 100_000  # points sorted at a time
_Points = list[tuple[Any, ...]]  # each has the arguments of a Metric


@dataclass(frozen=True)
class PointSender:
    connection: Connection
    lag: Lag
    run_id: str
    batch_size: int

    def send(self, entries: Iterable[Entry]) -> None:
        with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
            for window in _windows(entries):
                series = list(window.values())
                if self.connection.is_server and sum(map(len, series)) > self.batch_size:
                    # Each series stays on one thread: a server that meets one twice at once can lose its latest value.
                    lanes = [series[lane::REQUESTS_IN_FLIGHT] for lane in range(REQUESTS_IN_FLIGHT)]
                    list(pool.map(self._send_series, lanes))
                else:
                    self._send_series(series)
                self.lag.wait_until(partial(self._are_readable, dict(window)), "a batch of points")

    def _send_series(self, series: list[_Points]) -> None:
        points = chain.from_iterable(series)
        while batch := [Metric(*point) for point in islice(points, self.batch_size)]:
            self._send_batch(batch)

    def _send_batch(self, metrics: list[Metric]) -> None:
        def rest(client: MlflowClient) -> None:
            """A batch that failed may be stored in part or whole, and not every store drops a repeat."""
            self.lag.wait_out()
            held = self._held({metric.key for metric in metrics})
            lacking = [each for each in metrics if (each.key, each.timestamp, each.step) not in held]
            client.log_batch(self.run_id, lacking, synchronous=True)

        self.connection.call(lambda client: client.log_batch(self.run_id, metrics, synchronous=True), rest)

    def _are_readable(self, awaited: dict[str, _Points]) -> bool:
        """Takes the series that have arrived out of `awaited`, so that they are not read again."""
        held = self._held(awaited)
        for name in list(awaited):
            if all((name, time_ms, step) in held for _, _, time_ms, step in awaited[name]):
                del awaited[name]
        return not awaited

    def _held(self, names: Iterable[str]) -> set[tuple[str, int, int]]:
        call = self.connection.call
        known = call(lambda client: client.get_run(self.run_id)).data.metrics
        return {
            (name, point.timestamp, point.step)
            for name in names
            if name in known
            for point in call(partial(MlflowClient.get_metric_history, run_id=self.run_id, key=name))
        }


def _windows(entries: Iterable[Entry]) -> Iterator[dict[str, _Points]]:
    """Points by series. MLflow updates a row for each name in a batch, so a batch should have few names."""
    window: defaultdict[str, _Points] = defaultdict(list)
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
