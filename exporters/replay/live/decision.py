"""What an export does about a source's live runs, where the tracker has no run of ours for it."""

from __future__ import annotations

from typing import NamedTuple

from exporters.replay.live.likeness import Likeness
from exporters.replay.live.repair import obstacle, what_it_lacks
from exporters.replay.live.search import Search
from exporters.replay.match import Match
from exporters.support.wording import count


class Choice(NamedTuple):
    """With no likeness, a run is created."""

    likeness: Likeness | None = None
    adopts: bool = False


def leaves_room_for_live(ours: Match | None) -> bool:
    """A run of ours wins, unless the user deleted it: that is what people do with a duplicate."""
    return ours is None or (ours.target.stored.deleted and not ours.record.live)


def choose(search: Search, repair: bool, notices: list[str]) -> Choice:
    best = search.best
    hindrance = obstacle(best) if best and repair else None
    if best and repair and not hindrance:
        if search.runs.reserve(best.live):
            return Choice(best, adopts=True)
        notices.append(f"live run {best}, is not repaired: another branch of the training has just been given it")
        return Choice()
    if hindrance:
        notices.append(f"live run {best}, is not repaired: {hindrance}")
    is_whole = best is not None and best.kind == "whole"
    if not repair:
        notices += _offers_of_repair(search, best if is_whole else None)
    if best is None and search.unread:
        notices.append(f"it may also be among {count(search.unread, 'similar live run')} that went unread")
    return Choice(best if is_whole else None)


def _offers_of_repair(search: Search, whole: Likeness | None) -> list[str]:
    notices = []
    if whole and (lacking := what_it_lacks(whole.comparison)):
        notices.append(f"it was logged live, without {lacking}; --repair adds them")
    pieces = [each for each in search.related if each.kind != "whole"]
    if whole:
        pieces = [each for each in pieces if each.live.can_be_marked]
    if pieces:
        listed = "; ".join(map(str, sorted(pieces, key=lambda each: max(each.shared_steps))))
        notices.append(f"part of it was logged live, in run {listed}. --repair makes one run of them where it can")
    return notices
