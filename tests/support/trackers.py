"""Each tracker as a user sees it: read with its own client, and with none of our code."""

from collections import defaultdict
from dataclasses import dataclass, field

from wandb_server import ENTITY

import exporters


@dataclass
class Seen:
    series: dict  # by the tracker's name, (step, value) in the order of arrival
    params: dict = field(default_factory=dict)
    tags: dict = field(default_factory=dict)
    raw: object = field(default=None, compare=False)


class Tracker:
    project = "project"

    @property
    def destination(self):
        return {"to": self.to, "project": self.project}

    @property
    def arguments(self):
        return ["--to", self.to, "--project", self.project]

    def export(self, sources, **options):
        return exporters.export(sources, **self.destination | options)

    def verify(self, sources, **options):
        return exporters.verify(sources, **self.destination | options)

    def runs(self):
        runs = list(self.read())
        assert len(dict(runs)) == len(runs), "two runs have one name"
        return dict(runs)

    def only_run(self):
        [run] = self.runs().values()
        return run

    def name(self, key):
        return "eval/" + key[5:] if key.startswith("eval_") else "train/" + key


class TensorBoard(Tracker):
    kind = "tensorboard"

    def __init__(self, folder):
        self.folder, self.to = folder / self.project, f"tensorboard={folder}"

    def read(self):
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
        from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

        for folder in sorted({path.parent for path in self.folder.rglob("*tfevents*")}):
            events = EventAccumulator(str(folder), {"scalars": 0, "tensors": 0}).Reload()
            series = {tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
            for tag in events.Tags()["tensors"]:
                if tag.startswith("exact/"):
                    series[tag[6:]] = [(e.step, e.tensor_proto.double_val[0]) for e in events.Tensors(tag)]
            params = {}
            if metadata := events.summary_metadata.get("_hparams_/session_start_info"):
                cells = HParamsPluginData.FromString(metadata.plugin_data.content).session_start_info.hparams
                params = {key: getattr(cell, cell.WhichOneof("kind")) for key, cell in cells.items()}
            tags = {key[4:]: value for key, value in params.items() if key.startswith("tag/")}
            yield folder.relative_to(self.folder).as_posix(), Seen(series, params, tags, events)


class Mlflow(Tracker):
    kind = "mlflow"

    def __init__(self, uri, project):
        self.uri, self.project, self.to = uri, project, f"mlflow={uri}"

    @property
    def client(self):
        from mlflow import MlflowClient

        return MlflowClient(self.uri)

    def name(self, key):
        return key

    def read(self):
        client = self.client
        experiment = client.get_experiment_by_name(self.project)
        for run in client.search_runs([experiment.experiment_id]) if experiment else ():
            histories = {key: client.get_metric_history(run.info.run_id, key) for key in run.data.metrics}
            series = {
                key: [(point.step, point.value) for point in sorted(history, key=lambda point: point.timestamp)]
                for key, history in histories.items()
            }
            yield run.info.run_name, Seen(series, run.data.params, run.data.tags, run)


class Trackio(Tracker):
    kind = "trackio"

    def __init__(self, storage, project):
        self.storage, self.project, self.database = storage, project, storage.get_project_db_path(project)
        self.to = f"trackio={self.database.parent}"

    def read(self):
        for run in self.storage.get_run_records(self.project):
            series = defaultdict(list)
            for row in self.storage.get_logs(self.project, run_id=run["id"]):
                for key in row.keys() - {"step", "timestamp", "train/global_step"}:
                    series[key].append((row["step"], row[key]))
            yield run["name"], Seen(dict(series), self.storage.get_run_config(self.project, run_id=run["id"]))


class Wandb(Tracker):
    kind = "wandb"
    to = f"wandb={ENTITY}"

    def __init__(self, server):
        self.server = server

    def read(self):
        for run in self.server.runs_in(self.project):
            series = defaultdict(list)
            for row in run.rows:
                for key, value in row.items():
                    if not key.startswith("_") and key != "train/global_step":
                        series[key].append((row["train/global_step"], value))
            tags = dict(tag.split("=", 1) for tag in run.fields.get("tags", ()))
            yield run.name, Seen(dict(series), run.config, tags, run)
