"""Finds the histories that agree with one, by the loss checksums that their records keep."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

from exporters.replay.record import sampled
from exporters.support.checksums import Checksums

Item = TypeVar("Item")


class _Node(Generic[Item]):
    """The histories that have the same checksums up to a count of losses."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.items: dict[Item, None] = {}
        self.ending: dict[Item, None] = {}  # those of them that have no more losses
        self.branches: dict[int, dict[int, _Node[Item]]] = {}  # by the next count, and the checksum there


class LossTree(Generic[Item]):
    """A look-up follows one history's checksums, so the histories that part from it cost nothing."""

    def __init__(self) -> None:
        self._root: _Node[Item] = _Node(0)
        self._paths: dict[Item, list[_Node[Item]]] = {}

    def add(self, item: Item, losses: Mapping[int, int]) -> None:
        path = [self._root]
        for count, checksum in sampled(losses).items():
            branches = path[-1].branches.setdefault(count, {})
            path.append(branches.get(checksum) or branches.setdefault(checksum, _Node(count)))
        for node in path:
            node.items[item] = None
        path[-1].ending[item] = None
        self._paths[item] = path

    def remove(self, item: Item) -> None:
        for node in self._paths.pop(item):
            del node.items[item]
            node.ending.pop(item, None)

    def agreeing(self, losses: Checksums) -> list[Item]:
        """Those with no checksum that differs. First come the ones that end where `losses` do."""
        nodes, length = self._agreeing_nodes(losses), len(losses)
        no_longer = [item for node in nodes for item in node.ending]
        beyond = (branches for node in nodes for count, branches in node.branches.items() if count > length)
        return no_longer + [item for branches in beyond for node in branches.values() for item in node.items]

    def nearest_first(self, losses: Checksums) -> Iterator[Item]:
        """By how many losses are known to be shared. An item may come again."""
        return (item for node in self._agreeing_nodes(losses) for item in node.items)

    def _agreeing_nodes(self, losses: Checksums) -> list[_Node[Item]]:
        """The deepest first."""
        found, waiting, length = [], [self._root], len(losses)
        while waiting:
            found.append(node := waiting.pop())
            for count, branches in node.branches.items():
                if count <= length and (branch := branches.get(losses[count])):
                    waiting.append(branch)
        return sorted(found, key=lambda node: node.count, reverse=True)
