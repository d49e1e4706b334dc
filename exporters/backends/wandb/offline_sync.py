"""An online export syncs a run's offline folders itself, so that no later `wandb sync` sends their rows again."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

from exporters.backends.wandb.folders import Part
from exporters.backends.wandb.project import Project, Rows, row_count
from exporters.backends.wandb.retry_policy import RetryPolicy
from exporters.backends.wandb.run_file import row_numbers
from exporters.backends.wandb.sdk import Service


def sync_part(part: Part, project: Project, service: Service, retry_policy: RetryPolicy) -> None:
    """Leaves the folder marked as synced. Whatever of it does not arrive, an export sends from the source."""
    run_id, numbers = part.run.id, row_numbers(part.path)
    before = Rows.of(project.fetch(run_id)) if project.has(run_id) else Rows()
    part.sync_marker.touch()  # first, or after a kill `wandb sync` would begin again with the first row
    if max(before) > numbers.start:  # a copy of the folder was synced, or a sync was cut off
        return
    counted = 0

    def counts_more_rows() -> bool:
        nonlocal counted
        earlier = counted
        counted = project.fetch(run_id).historyLineCount - before.stored if project.has(run_id) else 0
        return counted > earlier

    logs = Path(tempfile.mkdtemp(dir=service.folder))
    try:
        retry_policy.call(partial(service.sync, part.path.absolute(), {"root_dir": str(logs)}), logs, counts_more_rows)
        while counted < len(numbers):
            retry_policy.until(counts_more_rows, row_count(len(numbers) - counted), logs)
    finally:
        shutil.rmtree(logs, ignore_errors=True)
