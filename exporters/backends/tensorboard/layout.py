"""The Custom Scalars tab: training and evaluation loss on one chart, and the parts of the reward on another.

TensorBoard merges the layouts of all runs, and shows a chart once only if it is equal in each. So a chart has patterns
in place of a run's own tags, and must not change from release to release.
"""

import re
from functools import lru_cache
from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.types_pb2 import DT_STRING
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout

TAG = "custom_scalars__config__"
_CHARTS = {
    "Loss": ("train/loss$", "eval/(.+_)?loss$"),
    "Reward": ("train/reward$", "train/rewards/(?!accuracies$|.*/std$)"),
}


@lru_cache(16)
def layout_values(tags: frozenset[str]) -> list[Any]:
    """The layout with the charts that these tags fill. Empty for an evaluation's tags, which say too little."""
    trained = [tag for tag in tags if tag.startswith("train/")]
    charts = [
        {"title": title, "multiline": {"tag": patterns}}
        for title, patterns in _CHARTS.items()
        if any(re.match(pattern, tag) for pattern in patterns for tag in trained)
    ]
    content = Layout(category=[{"title": "Training", "chart": charts}]).SerializeToString()
    tensor, metadata = {"dtype": DT_STRING, "string_val": [content]}, {"plugin_data": {"plugin_name": "custom_scalars"}}
    return [Summary.Value(tag=TAG, tensor=tensor, metadata=metadata)] if charts else []
