"""Plugins that were written before the contract had abilities, or before it had most of its names."""

import pytest
from helpers import history, noticed, save, statuses, write

from exporters import export, verify
from exporters.backends import Backend, Capabilities, Point, StoredRun, Target, registry
from exporters.backends.abilities import ABILITIES
from exporters.backends.adapter import adapted

LATER_NAMES = {name for owner in (Backend, *ABILITIES) for name in dir(owner) if not name.startswith("_")}
LATER_NAMES -= {"find", "create", "save", "write", "read", "commit", "open", "address", "has_name", "metric_name"}
LATER_NAMES -= {"options", "requires", "isolated", "holds_text", "keeps_rows", "axis_by_companion", "axis_remark"}
LATER_NAMES -= {"jobs", "append_refusal", "remark", "view", "held_as", "spell", "limits"}


@pytest.fixture
def plugin(monkeypatch):
    """A backend of five methods, whose store is its own to each test."""
    runs, points = {}, []

    class Plugin(Backend):
        def find(self, family):
            return list(runs.values())

        def create(self, new):
            self.view = f"viewer {new.name}"
            return runs.setdefault(new.id, StoredRun(new.id, new.name, new.record))

        def save(self, run, record):
            run.record = record

        def write(self, run, entries, details, x_axis):
            points.extend(Point(key, entry.step, value) for entry in entries for key, value in entry.metrics.items())
            run.details = details

        def read(self, run):
            return points

    monkeypatch.setitem(registry.BUILT_IN, "plugin", f"{__name__}:Plugin")
    monkeypatch.setitem(globals(), "Plugin", Plugin)
    registry.backend_class.cache_clear()
    yield Plugin
    registry.backend_class.cache_clear()


def as_instance_attributes(plugin):
    def __init__(self, target):
        Backend.__init__(self, target)
        vars(self).update({name: {} for name in LATER_NAMES})

    plugin.__init__ = __init__


def as_class_attributes(plugin):
    for name in LATER_NAMES:
        setattr(plugin, name, [])


def as_properties(plugin):
    for name in LATER_NAMES:
        setattr(plugin, name, property(lambda self: 7))


def as_methods_with_other_arguments(plugin):
    for name in LATER_NAMES:
        setattr(plugin, name, lambda self, a, b, c, d, e: None)


@pytest.mark.parametrize(
    "use_later_names", [as_instance_attributes, as_class_attributes, as_properties, as_methods_with_other_arguments]
)
def test_a_plugin_of_the_first_release_keeps_names_of_its_own(plugin, use_later_names):
    assert {"records", "capabilities", "stored_details"} < LATER_NAMES
    use_later_names(plugin)
    write("run/notes.txt", "hello")
    [first] = export(save("run", history(5)), to="plugin", group="a", attach="*.txt", verify=True)
    assert (first.status, first.error, first.view) == ("created", None, "viewer run")
    assert noticed(first, "holds no files")
    assert statuses(export(save("run", history(9)), to="plugin", verify=True)) == ["appended"]
    assert statuses(verify("run", to="plugin")) == ["verified"]
    assert not isinstance(adapted(plugin(Target())), ABILITIES)


def test_a_plugin_of_the_second_release_has_the_abilities_whose_methods_it_overrides(plugin):
    called, files = set(), {}

    def calling_the_default(name):
        def method(self, *arguments):
            called.add(name)
            return getattr(super(plugin, self), name)(*arguments)

        return method

    optional = {"records", "live_runs", "look_ahead", "holds_exactly", "find_again", "file_refusal", "shut_down"}
    for name in optional:
        setattr(plugin, name, calling_the_default(name))
    plugin.capabilities = Capabilities(holds_files=True)
    plugin.held_files = lambda self, run, names: [name for name in names if name in files]
    plugin.read_file = lambda self, run, name: files[name]
    plugin.write_file = lambda self, run, name, path: files.update({name: path.read_bytes()})
    write("run/notes.txt", "hello")
    assert statuses(export(save("run", history(5)), to="plugin", attach="*.txt", verify=True)) == ["created"]
    assert statuses(export(save("run", history(9)), to="plugin")) == ["appended"]
    assert files["notes.txt"] == b"hello"
    assert called == optional
