"""Every candidate as a row of a menu, whose figures are made more exact on demand."""

import numpy as np

from ...graph.index import Ints, ints
from ...rules.strips import Stage
from ..run import Run
from ..schedule.cut import least_cut
from ..schedule.evaluate import memory_by_step
from ..schedule.problem import ScheduleProblem
from .estimates import estimates
from .menu import Menu
from .problem import StripsProblem

_CUT_WORK = 1_000_000
"""Ops times cuts."""


class Catalogue:
    """Rows come in families: one last op and one way of cutting, with regions of one op, of two, and so on."""

    def __init__(self, problem: StripsProblem, run: Run) -> None:
        self._candidates, self._tariff = candidates, tariff = problem.candidates, problem.tariff
        self._families = [family for last in candidates.regions for family in candidates.cuts(last)]
        self._is_estimated = np.zeros(len(self._families), bool)
        lengths = ints(len(region) for _, region in self._families)
        self._family = np.repeat(np.arange(len(lengths)), lengths)
        self._first_row = np.cumsum(lengths) - lengths
        floor = _floors(problem.plain.schedule, run)
        first = ints(op for _, region in self._families for op in reversed(region))
        end = ints(region[-1] + 1 for _, region in self._families)[self._family]
        # A result is held twice while its strips are joined.
        outlasting = {last: tariff.outlasting(last) for last in candidates.regions}
        sizes = [problem.graph.tensors[op.name].size for op in problem.graph.ops]
        peak = ints(outlasting[ops[-1]] + min(strips, 2) * sizes[ops[-1]] for (strips, _), ops in self._families)
        costs, is_priced = np.zeros((len(first), 3), np.int64), np.zeros(len(first), bool)
        self.menu = Menu(floor, first, end, highest_between(floor, first, end), peak[self._family], costs, is_priced)

    def stage(self, row: int) -> Stage:
        cut, region = self._families[family := self._family[row]]
        return self._candidates.stage(region[self._first_row[family] - row - 1 :], cut)

    def refine(self, row: int) -> int:
        """Estimates the row's family, or else prices the row. Returns the effort, in ops gone over."""
        menu, family = self.menu, self._family[row]
        if self._is_estimated[family]:
            price = self._tariff.price(self.stage(row))
            menu.peak[row], menu.costs[row], menu.is_priced[row] = price.peak, price[1:], True
            return price.ops + 20
        cut, region = self._families[family]
        found = np.array(list(estimates(self._tariff, self._candidates.stage(region, cut))), np.int64)
        rows = slice(self._first_row[family], self._first_row[family] + len(region))
        menu.peak[rows], menu.costs[rows], self._is_estimated[family] = found[:, 0], found[:, 1:], True
        return len(region) * (cut[0] // 2 + 4)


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
