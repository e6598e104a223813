"""The best choice, pricing as few candidates as possible: only those whose estimates leave them a chance."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...graph.index import Ints
from ..run import Run
from .bounds import Viable, viable
from .menu import OPS, UNLIMITED, Choice, Menu

Chooser = Callable[[Menu, Ints, Ints, Sequence[int]], list[Choice]]
"""From a menu, its rows, limits and aims: choices within the limits, the best first."""

_ROWS_FOR_A_LAYER = 1500
"""Going over so many rows takes about as long as pricing one more layer of them."""


class Found(NamedTuple):
    choice: Choice | None
    bound: int
    """No choice within the limits, with at least one stage, has less of the first aim."""
    rivals: Ints
    """The rows that might still be part of a better choice."""


class Search(NamedTuple):
    menu: Menu
    refine: Callable[[int], int]
    """Makes a row's figures more exact, and returns the effort that this took."""
    choose: Chooser

    def least(self, aims: Sequence[int], limits: Ints, run: Run, effort: int = UNLIMITED) -> Found:
        aim, limits, best = aims[0], limits.copy(), None
        hopeful = viable(self.menu, np.arange(len(self.menu.peak)), limits)
        while True:
            priced = hopeful.rows[self.menu.is_priced[hopeful.rows]]
            if choices := self.choose(self.menu, priced, limits, aims):
                best = choices[0]
                limits[aim] = best[aim] - 1  # type: ignore[operator]
            hopeful = viable(self.menu, hopeful.rows, limits)
            if effort <= 0 or run.expired or self.menu.is_priced[hopeful.rows].all():
                bound = hopeful.least[:, aim].min(initial=limits[aim] + 1)
                return Found(best, int(bound), hopeful.rows)
            for row in self._most_promising(hopeful, aims):
                if not run.expired:
                    effort -= self.refine(row)

    def with_ties_broken(self, choice: Choice, aims: Sequence[int], limits: Ints, run: Run, effort: int) -> Choice:
        limits = limits.copy()
        for settled, aim in enumerate(aims[:-1]):
            limits[aim] = choice[aim]
            tighter = limits.copy()
            tighter[aims[settled + 1]] = choice[aims[settled + 1]] - 1  # type: ignore[operator]
            choice = self.least([*aims[settled + 1 :], *aims[: settled + 1]], tighter, run, effort).choice or choice
        return choice

    def _most_promising(self, hopeful: Viable, aims: Sequence[int]) -> Iterator[int]:
        """In layers of rows that do not overlap, so that every part of the chain is served."""
        menu = self.menu
        rows = hopeful.rows[np.lexsort((menu.peak[hopeful.rows], hopeful.least[:, OPS], hopeful.least[:, aims[0]]))]
        rows = rows[~menu.is_priced[rows]]
        for _ in range(2 + len(hopeful.rows) // _ROWS_FOR_A_LAYER):
            layer = rows
            while len(layer):
                yield (row := int(layer[0]))
                layer = layer[(menu.end[layer] <= menu.first[row]) | (menu.first[layer] >= menu.end[row])]
                rows = rows[rows != row]
