"""A plugin that relies on a name that the contract dropped is refused, and told the upgrade step."""

import pytest
from helpers import history, save, statuses

from exporters import export
from exporters.backends import Backend, Capabilities, InMemoryBackend, Target, registry


@pytest.fixture
def plugin(monkeypatch):
    """A backend of five methods, which keeps its runs where the memory backend does."""

    class Plugin(Backend):
        def __init__(self, target):
            super().__init__(target)
            self.store = InMemoryBackend(target)

        def find(self, family):
            return self.store.find(family)

        def create(self, new):
            return self.store.create(new)

        def save(self, run, record):
            self.store.save(run, record)

        def write(self, run, entries, details, x_axis):
            self.store.write(run, entries, details, x_axis)

        def read(self, run):
            return self.store.read(run)

    monkeypatch.setitem(registry.BUILT_IN, "plugin", f"{__name__}:Plugin")
    monkeypatch.setitem(globals(), "Plugin", Plugin)
    registry.backend_class.cache_clear()
    yield Plugin
    registry.backend_class.cache_clear()


def method(self, *arguments):
    return ()


@pytest.mark.parametrize(
    ("name", "member", "step"),
    [
        ("held_as", method, "held_as to stored_value"),
        ("spell", method, "spell to stored_details"),
        ("limits", classmethod(method), "limits to loss_notices"),
        ("records", method, "inherit WithListing"),
        ("live_runs", method, "inherit WithLiveRuns"),
        ("look_ahead", method, "inherit WithLookAhead"),
        ("holds_exactly", method, "inherit WithQuickVerify"),
        ("holds_text", False, "its attribute holds_text"),
        ("view", property(method), "its attribute view"),
    ],
)
def test_a_dropped_name_is_refused_before_anything_is_written(plugin, tmp_path, name, member, step):
    setattr(plugin, name, member)
    [result] = export(save("run", history(5)), to=f"plugin={tmp_path}")
    assert result.status == "failed" and step in result.error
    assert not InMemoryBackend(Target(str(tmp_path))).runs


def test_a_plugin_that_has_the_present_names_may_keep_the_dropped_ones(plugin, tmp_path):
    plugin.capabilities, plugin.jobs, plugin.records = Capabilities(), 4, {}
    plugin.held_as = plugin.stored_value = lambda self, name, value: value
    assert statuses(export(save("run", history(5)), to=f"plugin={tmp_path}", verify=True)) == ["created"]
