"""The calls that we make to parts of Trackio that are not public, and so may change in any release."""

import inspect
from pkgutil import resolve_name

from exporters.backends import TrackerError

_TESTED_VERSION = "0.47"
_STORE = "trackio.sqlite_storage:SQLiteStorage"
# The arguments that each call always gets by position, and those that it may get by name.
_CALLS = {
    f"{_STORE}.validate_project_name": ("project", ""),
    f"{_STORE}.get_project_db_path": ("project", ""),
    f"{_STORE}.get_run_records": ("project", ""),
    f"{_STORE}.get_all_run_configs": ("project", ""),
    f"{_STORE}.get_run_config": ("project", "run_id"),
    f"{_STORE}.get_logs": ("project", "run_id max_points"),
    f"{_STORE}.bulk_log": ("project run metrics_list", "steps timestamps config log_ids run_id"),
    f"{_STORE}.delete_run": ("project run", "run_id"),
    f"{_STORE}.get_all_system_metrics_for_run": ("", "project run_id"),
    f"{_STORE}.get_alerts": ("", "project run_id"),
    f"{_STORE}.get_traces": ("", "project run_id limit"),
    f"{_STORE}.get_run_artifacts": ("", "project run_id run_name"),
    "trackio.utils:is_network_filesystem": ("path", ""),
}


def check_calls() -> None:
    """Raises if the installed Trackio would not take one of our calls. New optional parameters do no harm."""
    import trackio

    for call, (by_position, by_name) in _CALLS.items():
        if not _takes(call, by_position.split(), by_name.split()):
            raise TrackerError(
                f"Trackio {trackio.__version__} has changed {call.partition(':')[2]}, so nothing was written; "
                f"upgrade trainer-replay, or run: pip install 'trackio=={_TESTED_VERSION}.*'"
            )


def _takes(call: str, by_position: list[str], by_name: list[str]) -> bool:
    try:
        signature = inspect.signature(resolve_name(call))
        signature.bind(*by_position, **dict.fromkeys(by_name))
    except (ImportError, AttributeError, TypeError):
        return False
    names = list(signature.parameters)
    return names[: len(by_position)] == by_position and set(by_name) <= set(names)  # `**kwargs` may ignore one
