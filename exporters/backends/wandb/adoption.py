"""An upload to someone else's run, which must only add to it.

On resuming, the SDK replaces the config's `_wandb` (metric definitions, environment, versions). So the request that
claims the run also puts that aside in the config, where it outlives a kill, along with the summary values that must not
follow the rows. The request that completes our record puts it back.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from exporters.backends import Details, Record
from exporters.backends.wandb.mapping import ADOPTED, PUT_ASIDE, RECORD, SECTIONS, STEP, inexact, to_tags
from exporters.backends.wandb.run_file import RunFile
from exporters.backends.wandb.upload import Upload

_INTERNAL, _DEFINITIONS = "_wandb", "m"
_NAME, _GLOB, _AXIS = "1", "2", "5"  # fields of a definition; the axis is another's position, counted from 1


class AdoptedUpload(Upload):
    settings: ClassVar[Mapping[str, Any]] = {
        "x_primary": False,  # or the run's files config.yaml and wandb-summary.json may be replaced
        "program": "",
    }

    def claim(self, config: Mapping[str, Any]) -> None:
        remote = self._poll()
        earlier = json.loads(remote.config.get(PUT_ASIDE) or "{}")
        if remote.state == "finished":  # that upload has ended, and the owner may have changed the summary since
            earlier.pop("summary", None)
        internal = self._project.whole_config(self._run.id).get(_INTERNAL, {}).get("value", {})
        self._aside = {"internal": internal, "summary": self._owners_values(), **earlier}
        self._pinned = self._aside["summary"]
        super().claim({**config, ADOPTED: True, PUT_ASIDE: json.dumps(self._aside)})

    def _owners_values(self) -> dict[str, Any]:
        """The summary values that the owner set. One that only repeats its series' last point goes on doing so."""
        return {
            key: value
            for key, value in self._before.summary.items()
            if key.startswith(SECTIONS) and key != STEP and inexact(value) != self._before.last_values.get(key)
        }

    def _zero_ms(self) -> None:
        """None, so that `_runtime` goes on from its last value: the source's clock need not be the logger's."""

    def _new_file(self, held: Details, details: Details, x_axis: str) -> RunFile:
        """The run's own tags stay as they are spelled, even two with one key."""
        added = to_tags({key: value for key, value in details.tags.items() if key not in held.tags})
        file = super()._new_file(held, details, x_axis)
        run = {**file.run, "notes": None, "tags": [*self._remote.tags, *added]}
        return replace(file, run=run, keeps_runtime=True)

    def _complete(self, record: Record) -> None:
        theirs = self._aside["internal"]
        ours = self._project.whole_config(self._run.id).get(_INTERNAL, {}).get("value", {})
        definitions = with_new_definitions(theirs.get(_DEFINITIONS, []), ours.get(_DEFINITIONS, []))
        # W&B removes no key from a config, so ours is emptied.
        config = {_INTERNAL: theirs | {_DEFINITIONS: definitions}, RECORD: dict(record), PUT_ASIDE: ""}
        self._project.update_config(self._run.id, config)


def with_new_definitions(theirs: list[dict[str, Any]], ours: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Their definitions, in place, and then our new ones. Not our glob, which would redraw their charts."""
    defined = [each.get(_NAME) for each in theirs]
    added = [each for each in ours if each.get(_NAME) not in (*defined, None, "") and not each.get(_GLOB)]
    positions = {name: number for number, name in enumerate([*defined, *(each[_NAME] for each in added)], 1)}
    return theirs + [
        each | {_AXIS: positions[ours[each[_AXIS] - 1][_NAME]]} if _AXIS in each else each for each in added
    ]
