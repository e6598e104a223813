"""The best choice, pricing as few candidates as possible: only those whose estimates leave them a chance."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...graph.index import Ints
from ..run import Run
from .bounds import Viable, viable
from .menu import OPS, UNLIMITED, Choice, Goal, Menu

Chooser = Callable[[Menu, Ints, Goal], list[Choice]]
"""From some rows of a menu: choices within the goal's limits, the best first."""

_ROWS_FOR_A_LAYER = 1500
"""Going over so many rows takes about as long as pricing one more layer of them."""


class Found(NamedTuple):
    choice: Choice | None
    bound: int
    """No choice within the limits has less of the aim."""
    rivals: Ints
    """The rows that might still be part of a better choice."""


class Search(NamedTuple):
    menu: Menu
    refine: Callable[[int], int]
    """Makes a row's figures more exact, and returns the effort that this took."""
    choose: Chooser

    def least(self, goal: Goal, run: Run, effort: int = UNLIMITED) -> Found:
        menu, whole = self.menu, self.menu.choice(())
        goal = goal.beyond(best := whole if goal.allows(whole) else None)
        hopeful = viable(menu, np.arange(len(menu.peak)), goal.limits)
        while True:
            if choices := self.choose(menu, hopeful.rows[menu.is_priced[hopeful.rows]], goal):
                goal = goal.beyond(best := choices[0])
                hopeful = viable(menu, hopeful.rows, goal.limits)
            if effort <= 0 or run.expired or menu.is_priced[hopeful.rows].all():
                bound = hopeful.least[:, goal.aim].min(initial=goal.limits[goal.aim] + 1)
                return Found(best, int(bound), hopeful.rows)
            for row in self._most_promising(hopeful, goal.aim):
                if not run.expired:
                    effort -= self.refine(row)
            hopeful = viable(menu, hopeful.rows, goal.limits)

    def with_ties_broken(self, choice: Choice, goal: Goal, run: Run, effort: int) -> Choice:
        for _ in goal.aims[1:]:
            if run.expired:
                break
            goal = goal.at_most(choice.cost(goal.aim))._replace(aims=(*goal.aims[1:], goal.aim))
            choice = self.least(goal.beyond(choice), run, effort).choice or choice
        return choice

    def _most_promising(self, hopeful: Viable, aim: int) -> Iterator[int]:
        """In layers of rows that do not overlap, so that every part of the chain is served."""
        menu = self.menu
        rows = hopeful.rows[np.lexsort((menu.peak[hopeful.rows], hopeful.least[:, OPS], hopeful.least[:, aim]))]
        rows = rows[~menu.is_priced[rows]]
        for _ in range(2 + len(hopeful.rows) // _ROWS_FOR_A_LAYER):
            layer = rows
            while len(layer):
                yield (row := int(layer[0]))
                layer = layer[(menu.end[layer] <= menu.first[row]) | (menu.first[layer] >= menu.end[row])]
                rows = rows[rows != row]
