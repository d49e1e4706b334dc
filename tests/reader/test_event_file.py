"""The parser passes protobuf by for most records, and must give what protobuf would."""

from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event

from exporters.reader.formats.event_file import EventParser

# A step takes no bytes at 0, and one more at 128 and at 16,384. So with these keys, unlike records are equally long.
STEPS = st.sampled_from([0, 1, 127, 128, 129, 16_383, 16_384, 2**40])
KEYS = st.sampled_from(["a", "b", "ab", "abc", "abcd", "k" * 130])
METRICS = st.dictionaries(KEYS, st.floats(width=32, allow_nan=False), min_size=1)


@given(st.lists(st.tuples(STEPS, METRICS), max_size=30))
def test_each_value_comes_with_its_own_key_step_and_time(calls):
    points = [(step, key, value) for step, metrics in calls for key, value in metrics.items()]
    records = [
        Event(wall_time=1.7e9 + place, step=step, summary={"value": [{"tag": f"train/{key}", "simple_value": value}]})
        for place, (step, key, value) in enumerate(points)
    ]
    found = []
    for metrics, wall_time, _ in EventParser([each.SerializeToString() for each in records]):
        assert wall_time == 1.7e9 + len(found)
        step = metrics.pop("step")
        found += [(step, key, value) for key, value in metrics.items()]
    assert found == points
