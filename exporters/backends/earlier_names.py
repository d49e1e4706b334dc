"""The members that the first release's plugins override. The contract's defaults come from them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

from exporters.backends.capabilities import Capabilities
from exporters.model import Run, Value

if TYPE_CHECKING:
    from exporters.backends.contract import Details


class EarlierNames:
    holds_text: ClassVar[bool] = True
    keeps_rows: ClassVar[bool] = False
    axis_by_companion: ClassVar[bool] = False
    axis_remark: ClassVar[str | None] = None
    jobs: int = 1
    append_refusal: str | None = None
    remark: str | None = None
    view: str | None = None

    def _capabilities_from_attributes(self) -> Capabilities:
        return Capabilities(
            holds_text=self.holds_text,
            keeps_rows=self.keeps_rows,
            axis_by_companion=self.axis_by_companion,
            axis_remark=self.axis_remark,
            jobs=self.jobs,
            append_refusal=self.append_refusal,
            remark=self.remark,
            open_command=self.view,
        )

    def held_as(self, name: str, value: Value) -> Value:
        """Now `stored_value`."""
        return value

    def spell(self, details: Details, run: Run, notices: list[str]) -> Details:
        """Now `stored_details`."""
        return details

    @classmethod
    def limits(cls, run: Run) -> Iterable[str]:
        """Now `loss_notices`."""
        return ()
