"""The choice in numbers: stages that cover runs of the file's order, each with a price, and the ops left whole."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...graph.index import Bools, Ints, ints

MEMORY, WORK, OPS = range(3)
"""Columns of costs. A stage's MEMORY is its overhead; a choice's is its peak plus all its stages' overheads."""

LEAST_MEMORY = (MEMORY, WORK, OPS)
LEAST_WORK = (WORK, OPS, MEMORY)

UNLIMITED = 2**60


class Choice(NamedTuple):
    memory: int
    work: int
    ops: int
    rows: tuple[int, ...]
    """Of the menu, in the order in which they run."""

    def cost(self, column: int) -> int:
        return (self.memory, self.work, self.ops)[column]


class Goal(NamedTuple):
    aims: tuple[int, ...]
    """The cost to lower, and then those that break ties."""
    memory: int
    work: int = UNLIMITED
    ops: int = UNLIMITED

    @property
    def aim(self) -> int:
        return self.aims[0]

    @property
    def limits(self) -> Ints:
        return ints(min(limit, UNLIMITED) for limit in (self.memory, self.work, self.ops))

    def allows(self, choice: Choice) -> bool:
        return choice.memory <= self.memory and choice.work <= self.work and choice.ops <= self.ops

    def at_most(self, value: int) -> "Goal":
        """Of its aim."""
        limits = self.limits
        limits[self.aim] = min(value, int(limits[self.aim]))
        return Goal(self.aims, *limits.tolist())

    def beyond(self, choice: Choice | None) -> "Goal":
        return self.at_most(choice.cost(self.aim) - 1) if choice else self


@dataclass(frozen=True, eq=False)
class Menu:
    """No figure is above the true one, so whatever no choice from the menu achieves, no answer achieves."""

    floor: Ints
    """By op: the bytes that are live while it runs whole."""

    # By row.
    first: Ints
    end: Ints
    relieves: Ints
    """The highest floor among its ops. A choice whose peak is as high does no worse without the row."""
    peak: Ints
    costs: Ints
    is_priced: Bools
    """The others have estimates."""

    def choice(self, rows: tuple[int, ...]) -> Choice:
        peak = max(self.floor[self.left_whole(rows)].max(initial=0), self.peak[list(rows)].max(initial=0))
        overhead, work, ops = self.costs[list(rows)].sum(axis=0).tolist()
        return Choice(int(peak) + overhead, work, ops, rows)

    def left_whole(self, rows: tuple[int, ...]) -> Bools:
        is_whole: Bools = np.ones(len(self.floor), bool)
        for row in rows:
            is_whole[self.first[row] : self.end[row]] = False
        return is_whole


class Chain:
    """Some rows as arcs between the places where any of them begins or ends. A gap joins each place to the next."""

    def __init__(self, menu: Menu, rows: Ints) -> None:
        places = np.unique(np.concatenate(([0, len(menu.floor)], menu.first[rows], menu.end[rows])))
        self.gap_peak: Ints = np.maximum.reduceat(menu.floor, places[:-1])
        self.tail: Ints = np.searchsorted(places, menu.first[rows])
        self.head: Ints = np.searchsorted(places, menu.end[rows])
        self.place_count = len(places)

    def by_place(self, ends: Ints) -> list[Ints]:
        """Positions in `rows`, grouped by `tail` or by `head`."""
        order = np.argsort(ends, kind="stable")
        return np.split(order, np.searchsorted(ends[order], np.arange(1, self.place_count)))


def least_peak(menu: Menu, rows: Ints) -> int:
    """Of any choice among the rows, whatever it costs."""
    chain, peak = Chain(menu, rows), menu.peak[rows]
    reached = np.zeros(chain.place_count, np.int64)
    for place, arcs in enumerate(chain.by_place(chain.head)[1:], 1):
        whole = max(reached[place - 1], chain.gap_peak[place - 1])
        reached[place] = np.maximum(reached[chain.tail[arcs]], peak[arcs]).min(initial=whole)
    return int(reached[-1])
