"""The W&B SDK, set up so that nothing of the exporting machine enters a run."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from exporters.backends import AXIS_KEYS, Entry, Target, TrackerError, sectioned
from exporters.backends.wandb.limits import LONGEST_RETRY_PAUSE_SECONDS, NOT_IN_PROJECT, PROJECT_LENGTH
from exporters.backends.wandb.mapping import CLOSING, STEP, to_row

# These describe the run that the caller may be in the middle of. With a sweep id the SDK even ignores our run id.
_OF_ANOTHER_RUN = re.compile(
    r"WANDB_(SERVICE|NAME|NOTES|TAGS|RUN_\w+|JOB_\w+|RESUME\w*|FORK_FROM|SWEEP_\w+|LAUNCH\w*|CONFIG|CONFIG_PATHS"
    r"|ARTIFACTS|DOCKER|GIT_\w+|PROGRAM\w*|NOTEBOOK_NAME|HOST|SYNC_TENSORBOARD|CODE_DIR|DEBUG|_STATS_\w+_ENDPOINTS)"
)
_PRIVATE = {
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_save_requirements": False,
    "console": "off",
    "disable_git": True,
    "disable_code": True,
    "save_code": False,
    "disable_job_creation": True,
    "sagemaker_disable": True,
    "label_disable": True,
    "symlink": False,
    "silent": True,
    "config_paths": [],
    "host": "",
    "program": "trainer-replay",
}
NEVER_SECONDS = 1_000_000  # for the SDK's own timeouts; see `RetryPolicy`
_PERSISTENT = {
    "init_timeout": NEVER_SECONDS,
    "x_graphql_retry_max": 1000,
    "x_graphql_retry_wait_max_seconds": LONGEST_RETRY_PAUSE_SECONDS,
    "x_file_stream_retry_wait_max_seconds": LONGEST_RETRY_PAUSE_SECONDS,
}


class Service:
    """The SDK's process, wandb-core, and a temporary folder for its files."""

    def __init__(self) -> None:
        """Changes the environment, which is safe because this backend runs in a process of its own."""
        self.folder = Path(tempfile.mkdtemp())
        for name in [name for name in os.environ if _OF_ANOTHER_RUN.fullmatch(name)]:
            del os.environ[name]
        os.environ.update(WANDB_ERROR_REPORTING="false", WANDB_CACHE_DIR=str(self.folder))
        # One Python process feeds wandb-core, so more threads there only spin.
        os.environ.setdefault("GOMAXPROCS", "1")
        import wandb

        # No setting keeps ./config-defaults.yaml out of a run's config.
        wandb.sdk.wandb_config.Config._load_defaults = lambda self: None  # type: ignore[method-assign]
        self._setup: Any = wandb.setup(wandb.Settings(**_PRIVATE, **_PERSISTENT))  # type: ignore[arg-type]
        self.settings = self._setup.settings

    def stop(self) -> None:
        """On Windows it would outlive us. `wandb.teardown` would first wait for the uploads that we gave up on."""
        if connection := self._setup._connection:
            connection._proc._process.kill()
            connection._proc.join()
        shutil.rmtree(self.folder, ignore_errors=True)


def project_of(target: Target, settings: Any) -> str:
    project: str = target.project or settings.project or "huggingface"
    if len(project) > PROJECT_LENGTH or any(character in project for character in NOT_IN_PROJECT):
        forbidden = " ".join(NOT_IN_PROJECT)
        raise TrackerError(f"a W&B project's name has at most {PROJECT_LENGTH} characters, and none of {forbidden}")
    return project


def start(settings: Mapping[str, Any], /, **arguments: Any) -> Any:
    import wandb

    # Older SDKs lack some of the settings that only make it faster.
    known = {key: value for key, value in settings.items() if key in wandb.Settings.model_fields}
    return wandb.init(reinit="create_new", settings=wandb.Settings(**known), **arguments)


def define_axes(run: Any, x_axis: str) -> None:
    axis = sectioned(AXIS_KEYS[x_axis]) if x_axis in AXIS_KEYS else STEP
    run.define_metric(STEP)
    # With step_sync, a row that lacks the axis would be given a value that nobody logged.
    run.define_metric("*", step_metric=axis, step_sync=False)


def log(run: Any, entry: Entry, index: int) -> dict[str, Any]:
    """`index` counts the tracker's rows. It is never the Trainer's step, which repeats and would be dropped."""
    row = to_row(entry)
    for name in CLOSING.values() if entry.summary else ():
        if name in row:
            run.define_metric(name, hidden=True, summary="none")
    run.log(row, step=index, commit=True)
    return row
