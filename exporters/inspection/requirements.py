"""What `--require` asks of a run. docs/requirements.md defines the words."""

from collections.abc import Collection

from exporters.model import Run
from exporters.support.wording import short_list


def refusal(run: Run, required: Collection[str]) -> str | None:
    """Why the run falls short, if it does."""
    reasons = []
    if "finished" in required and not run.finished:
        reasons.append(f"it is required to be finished, but {_how_far(run)}")
    if "finite" in required and not run.finite:
        metrics = (f"{key} since step {step:,}" for key, step in run.stats.non_finite_since.items())
        reasons.append(f"it is required to be finite, but ends with NaN or infinity in {short_list(metrics)}")
    return "; ".join(reasons) or None


def is_awaited(run: Run, required: Collection[str]) -> bool:
    """Whether a watch holds the run back, since its training may yet end."""
    return "finished" in required and not run.finished


def _how_far(run: Run) -> str:
    if not run.stats.entries:
        return "nothing was logged"
    step, planned = run.results["final_step"], run.results.get("max_steps")
    if isinstance(planned, int) and planned > step:
        return f"it ends at step {step:,} of {planned:,}"
    return f"it ends at step {step:,} with no sign that training was over"
