"""Every candidate as a row of a menu, whose figures are made more exact on demand."""

from collections.abc import Callable, Iterator

import numpy as np

from ...graph.index import Ints
from ...rules.strips import Stage
from ..run import Run
from ..schedule.cut import least_cut
from ..schedule.evaluate import memory_by_step
from ..schedule.problem import ScheduleProblem
from .candidates import Cut
from .estimates import estimates
from .menu import Menu
from .prices import Price
from .problem import StripsProblem

_EFFORT_OF_A_STAGE = 30
_CUT_WORK = 1_000_000
"""Ops times cuts."""


class Catalogue:
    def __init__(self, problem: StripsProblem, run: Run) -> None:
        self._candidates, self._tariff = problem.candidates, problem.tariff
        floor = _floors(problem.plain.schedule, run.share(0.4))
        self._cuts: list[Cut] = []
        rows: list[Ints] = []
        for last in self._candidates.regions:
            rows += self._rows_ending_in(last, run)
        first, end, self._cut, peak = (table := np.concatenate(rows)).T[:4].copy()
        is_priced = np.zeros(len(table), bool)
        self.menu = Menu(floor, first, end, highest_between(floor, first, end), peak, table[:, 4:], is_priced)

    def stage(self, row: int) -> Stage:
        region = self._candidates.regions[int(self.menu.end[row]) - 1]
        return self._candidates.stage(region[region.index(self.menu.first[row]) :], self._cuts[self._cut[row]])

    def refine(self, row: int) -> int:
        """Prices the row. Returns the effort, in ops gone over."""
        menu, price = self.menu, self._tariff.price(self.stage(row))
        menu.peak[row], menu.costs[row], menu.is_priced[row] = price.peak, price[1:], True
        return price.ops + _EFFORT_OF_A_STAGE

    def cautious(self, floor: Ints, margin: float) -> tuple[Menu, Callable[[int], int]]:
        """A menu that bounds nothing, with its `refine`: it leaves a margin for packing a stage's many pieces."""
        menu = self.menu
        relieves = highest_between(floor, menu.first, menu.end)
        copy = Menu(floor, menu.first, menu.end, relieves, menu.peak.copy(), menu.costs, menu.is_priced.copy())

        def refine(row: int) -> int:
            effort = self.refine(row)
            roomy = int(self._tariff.peak_before_joining(self.stage(row)) * (1 + margin))
            copy.peak[row], copy.is_priced[row] = max(menu.peak[row], roomy), True
            return effort

        for row in np.flatnonzero(menu.is_priced).tolist():
            refine(row)
        return copy, refine

    def _rows_ending_in(self, last: int, run: Run) -> Iterator[Ints]:
        """First op, end, cut and estimate. Once time is up, the estimate is that the stage costs nothing."""
        region, cuts = self._candidates.regions[last], self._candidates.cuts(last)
        found = np.zeros((len(cuts), len(region), len(Price._fields)), np.int64)
        if not run.expired:
            found = estimates(self._tariff, region, [cut for cut, _ in cuts])
        for (cut, longest), estimate in zip(cuts, found, strict=True):
            ends = np.full((len(longest), 2), (last + 1, len(self._cuts)))
            self._cuts.append(cut)
            yield np.column_stack((longest[::-1], ends, estimate[: len(longest)]))


def highest_between(values: Ints, first: Ints, end: Ints) -> Ints:
    return np.maximum.reduceat(np.append(values, 0), np.column_stack((first, end)).ravel())[::2]


def _floors(schedule: ScheduleProblem, run: Run) -> Ints:
    """The cut bound of the fullest ops, and for the others what they read and write themselves.

    Either holds beside any stages, since every tensor outside a stage is whole.
    """
    buffers = schedule.buffers
    floor = schedule.written + schedule.scratch - schedule.may_spare
    np.add.at(floor, buffers.read_op, buffers.size[buffers.read_buffer])
    ceiling = memory_by_step(schedule, schedule.given_order)
    doubtful = np.flatnonzero(floor < ceiling)
    for op in doubtful[np.argsort(-ceiling[doubtful], kind="stable")][: _CUT_WORK // schedule.op_count + 1].tolist():
        if not run.expired:
            floor[op] = least_cut(schedule, op).memory
    return floor
