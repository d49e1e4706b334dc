"""An upload to someone else's run, which must only add to it.

On resuming, the SDK replaces the config's `_wandb` (metric definitions, environment, versions), and each row replaces
values in the summary. So the request that opens the run also puts those aside in the config, where they outlive a kill,
and the one that completes our record puts them back.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from exporters.backends import Details, Entry, Record
from exporters.backends.wandb.mapping import ADOPTED, PUT_ASIDE, RECORD, STEP, inexact, plain, to_tags
from exporters.backends.wandb.project import Project
from exporters.backends.wandb.retry_policy import RetryPolicy
from exporters.backends.wandb.upload import Before, Upload

_INTERNAL, _DEFINITIONS = "_wandb", "m"
_NAME, _GLOB, _AXIS = "1", "2", "5"  # fields of a definition; the axis is another's position, counted from 1
_OUR_SECTIONS = ("train/", "eval/", "test/")


class AdoptedUpload(Upload):
    settings: ClassVar[Mapping[str, Any]] = {
        **Upload.settings,
        "x_primary": False,  # or the run's files config.yaml and wandb-summary.json are replaced
        "program": "",
    }

    def __init__(self, run: Mapping[str, Any], before: Before, project: Project, retry_policy: RetryPolicy) -> None:
        self._project, self._remote = project, project.fetch(run["id"])
        aside = self._remote.config.get(PUT_ASIDE) or json.dumps(self._to_put_aside(before))
        self._aside = json.loads(aside)
        config = {**run["config"], ADOPTED: True, PUT_ASIDE: aside}
        super().__init__({**run, "name": None, "config": config}, before, project, retry_policy)

    def _to_put_aside(self, before: Before) -> dict[str, Any]:
        """A summary value that only repeats its series' last point goes on doing so."""
        summary = {
            key: value
            for key, value in self._remote.summary_metrics.items()
            if key.startswith(_OUR_SECTIONS) and key != STEP and inexact(value) != before.last_values.get(key)
        }
        internal = self._project.whole_config(self._remote).get(_INTERNAL, {}).get("value", {})
        return {"internal": internal, "summary": summary}

    def write(self, entries: Iterable[Entry], held: Details, details: Details, x_axis: str) -> None:
        super().write(entries, held, details, x_axis)
        self.live.summary.update(plain(self._aside["summary"]))
        self._summary |= self._aside["summary"]

    def _tags(self, held: Details, details: Details) -> list[str]:
        """The run's own stay as they are spelled, even two with one key."""
        added = {key: value for key, value in details.tags.items() if key not in held.tags}
        return [*self._remote.tags, *to_tags(added)]

    def _close(self, record: Record, summary: Mapping[str, Any]) -> None:
        self._retry_policy.call(self.live.finish, self._folder)
        self._wait(lambda: self._has_arrived({}, summary), "the run's summary")
        config = self._project.whole_config(self._remote)
        theirs, ours = self._aside["internal"], config.get(_INTERNAL, {}).get("value", {})
        definitions = with_new_definitions(theirs.get(_DEFINITIONS, []), ours.get(_DEFINITIONS, []))
        config |= {_INTERNAL: {"value": theirs | {_DEFINITIONS: definitions}}, RECORD: {"value": dict(record)}}
        config.pop(PUT_ASIDE, None)
        self._project.replace_config(self._remote, config)
        self._wait(lambda: self._has_arrived(record, {}), "the run's config")


def with_new_definitions(theirs: list[dict[str, Any]], ours: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Theirs keep their positions. Our glob is left out, since it would redraw their charts."""
    defined = [each.get(_NAME) for each in theirs]
    added = [each for each in ours if each.get(_NAME) not in (*defined, None, "") and not each.get(_GLOB)]
    positions = {name: number for number, name in enumerate([*defined, *(each[_NAME] for each in added)], 1)}
    return theirs + [
        each | {_AXIS: positions[ours[each[_AXIS] - 1][_NAME]]} if _AXIS in each else each for each in added
    ]
