"""The ways in which a user exports a cluster's files to TensorBoard."""

from dataclasses import dataclass, field
from pathlib import Path

from trainer_files import write_file

import exporters
from cluster.simulator import Cluster


@dataclass
class Scenario:
    cluster: Cluster
    sources: list
    options: dict = field(default_factory=dict)
    names_console_output: bool = False
    has_only_event_files: bool = False
    was_exported_before: bool = False

    destination = Path("tb")

    def export(self):
        return exporters.export(self.sources, to=f"tensorboard={self.destination}", **self.options)

    def verify(self):
        return exporters.verify(self.sources, to=f"tensorboard={self.destination}")


def folder(seed):
    cluster = Cluster(seed, "cluster")
    return Scenario(cluster, [cluster.work])


def repair(seed):
    """The destination has the event files that were logged live."""
    cluster = Cluster(seed, "cluster")
    copy_event_files(cluster, cluster.attempts, Scenario.destination)
    return Scenario(cluster, [cluster.work], {"repair": True})


def console_output(seed):
    cluster = Cluster(seed, "cluster")
    outputs = [attempt.console for attempt in cluster.attempts]
    return Scenario(cluster, [cluster.work, *outputs], names_console_output=True)


def only_event_files(seed):
    """The checkpoints were deleted."""
    cluster = Cluster(seed, "cluster")
    logged = [attempt for attempt in cluster.attempts if any(entry.is_in_event_file for entry in attempt.entries)]
    return Scenario(cluster, copy_event_files(cluster, logged, Path("kept")), has_only_event_files=True)


def after_each_job(seed):
    """As a cron job or --watch does."""
    cluster = Cluster(seed, "cluster", lambda: exporters.export("cluster/work", f"tensorboard={Scenario.destination}"))
    return Scenario(cluster, [cluster.work], was_exported_before=True)


def copy_event_files(cluster, attempts, to):
    files = [attempt.event_file for attempt in attempts if attempt.event_file]
    return [write_file(to / file.relative_to(cluster.work), file.read_bytes(), file.stat().st_mtime) for file in files]
