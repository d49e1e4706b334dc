"""The W&B SDK, set up so that nothing of the exporting machine enters a run."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from exporters.backends import Target, TrackerError, cause
from exporters.backends.wandb.limits import LONGEST_RETRY_PAUSE_SECONDS, NOT_IN_PROJECT, PROJECT_LENGTH
from exporters.backends.wandb.retry_policy import SyncFailed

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
_CANNOT_SYNC = "the SDK could not sync the run's file"
NEVER_SECONDS = 1_000_000  # for the SDK's own timeouts; see `RetryPolicy`
_PERSISTENT = {
    "x_graphql_retry_max": 1000,
    "x_graphql_retry_wait_max_seconds": LONGEST_RETRY_PAUSE_SECONDS,
    "x_file_stream_retry_wait_max_seconds": LONGEST_RETRY_PAUSE_SECONDS,
}
_PROMPT = {
    "x_file_stream_transmit_interval": 1.0,  # the least that it takes; the usual 15 s would be spent waiting
    "x_file_stream_retry_wait_min_seconds": 0.5,
    "x_graphql_retry_wait_min_seconds": 0.5,
}


class Service:
    """The SDK's process, wandb-core, and a temporary folder for its files."""

    def __init__(self) -> None:
        """Changes the environment, which is safe because this backend runs in a process of its own."""
        self.folder = Path(tempfile.mkdtemp())
        for name in [name for name in os.environ if _OF_ANOTHER_RUN.fullmatch(name)]:
            del os.environ[name]
        os.environ.update(WANDB_ERROR_REPORTING="false", WANDB_CACHE_DIR=str(self.folder))
        # One thread of wandb-core sends while another reads. More only spin.
        os.environ.setdefault("GOMAXPROCS", "2")
        import wandb

        try:
            settings = wandb.Settings(**_PRIVATE, **_PERSISTENT)  # type: ignore[arg-type]
        except (TypeError, ValueError) as error:
            shutil.rmtree(self.folder)
            raise TrackerError(f"the SDK refuses a setting: {cause(error)}; install an earlier wandb") from error
        self._setup: Any = wandb.setup(settings)
        self.settings = self._setup.settings

    def sync(self, path: Path, settings: Mapping[str, Any]) -> None:
        """What `wandb sync` asks of wandb-core, which serves many such calls at once. It logs below `root_dir`."""
        connection = self._setup.ensure_service()
        changed = self.settings.model_copy(update={**_PROMPT, "root_dir": str(path.parent), **settings})
        no_overrides = {"entity": "", "project": "", "run_id": "", "job_type": "", "tag_replacements": {}}

        async def upload() -> Any:
            opening = await connection.init_sync({path}, changed, cwd=None, live=False, **no_overrides)
            syncing = await connection.sync((await opening.wait_async(timeout=None)).id, parallelism=1)
            return await syncing.wait_async(timeout=None)

        try:
            messages = self._setup.asyncer.run(upload).messages
        except (AttributeError, TypeError) as error:  # these calls are not public
            raise SyncFailed(f"{_CANNOT_SYNC}: {error}; install an earlier wandb") from error
        if errors := [each.content for each in messages if each.severity >= each.SEVERITY_ERROR]:
            raise SyncFailed(f"{_CANNOT_SYNC}: {errors[0]}")

    def stop(self) -> None:
        """Kills the process, which on Windows would outlive us. `wandb.teardown` would wait for abandoned uploads."""
        if connection := self._setup._connection:
            connection._proc._process.kill()
            connection._proc.join()
        shutil.rmtree(self.folder, ignore_errors=True)


def folder_of(settings: Any) -> Path:
    """Where the SDK keeps its runs: `wandb`, in the working directory or in WANDB_DIR."""
    return Path(os.path.relpath(settings.wandb_dir))


def project_of(target: Target, settings: Any) -> str:
    project: str = target.project or settings.project or "huggingface"
    if len(project) > PROJECT_LENGTH or any(character in project for character in NOT_IN_PROJECT):
        forbidden = " ".join(NOT_IN_PROJECT)
        raise TrackerError(f"a W&B project's name has at most {PROJECT_LENGTH} characters, and none of {forbidden}")
    return project
