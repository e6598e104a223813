"""Choose stages, plan the graph that they make, and try other choices while that falls short of its price."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...graph.index import Ints
from ..run import Run
from ..schedule.evaluate import memory_by_step
from .bounds import viable
from .catalogue import Catalogue
from .evaluate import usage
from .fast import good_choices
from .menu import LEAST_MEMORY, MEMORY, UNLIMITED, Choice, Goal, Menu
from .planning import Allocator, allocated
from .problem import StripPlan, StripsProblem
from .search import Chooser, Search

_CPSAT_ROWS = 3000
_SIDE_EFFORT = 30_000
"""For a search that proves nothing."""
_MARGINS = (0.04, 0.1, 0.2)


class Recipe(NamedTuple):
    allocator: Allocator
    """For the graph as it is."""
    split_allocator: Allocator
    effort: int = UNLIMITED
    """For the search: about 50,000 a second."""
    chooses_by_cpsat: bool = False
    proves_by_cpsat: bool = False


class Chosen(NamedTuple):
    plan: StripPlan | None
    """Within the goal's limits, and with stages."""
    bound: int
    """On the goal's aim, for every answer within its limits."""


class Planner:
    """What it learns of prices serves every goal that it is given."""

    def __init__(self, problem: StripsProblem, recipe: Recipe, run: Run) -> None:
        self.problem, self._recipe = problem, recipe
        self.catalogue = Catalogue(problem, run.share(0.4))
        self.menu = self.catalogue.menu

    def reach(self, goal: Goal, run: Run) -> Chosen:
        choice, bound = self.choose(goal, run.share(0.6), self._recipe.effort)
        if choice is None:
            return Chosen(None, bound)
        if choice.rows:
            choice = self._search(run).with_ties_broken(choice, goal, run.share(0.3), _SIDE_EFFORT)
        plan = self._plan(choice, goal, first_try := run.share(0.3))
        was_hurried = self._falls_short(plan, choice, goal) and first_try.expired
        tried, schedule = {choice.rows}, self.problem.plain.schedule
        # Ops left whole may need more than their floor, and pieces may pack badly.
        for margin in _MARGINS:
            if not self._falls_short(plan, choice, goal) or run.expired:
                break
            better = self._beyond(plan, goal)
            search = Search(
                *self.catalogue.cautious(memory_by_step(schedule, schedule.given_order), margin), good_choices
            )
            other = search.least(better, run.share(0.25), _SIDE_EFFORT).choice
            if other and other.rows not in tried:
                tried.add(other.rows)
                plan = self._plan(self.menu.choice(other.rows), better, run.share(0.4)) or plan
        if was_hurried and self._falls_short(plan, choice, goal) and not run.expired:
            plan = self._plan(choice, self._beyond(plan, goal), run) or plan
        return Chosen(plan, bound)

    def choose(self, goal: Goal, run: Run, effort: int) -> tuple[Choice | None, int]:
        """The best choice found, and a bound."""
        choice, bound, rivals = self._search(run).least(goal, run, effort)
        if self._recipe.proves_by_cpsat and 0 < len(rivals) <= _CPSAT_ROWS and not run.expired:
            goal = goal.beyond(choice)
            better, proved = _cpsat(self.menu, rivals, goal, run)
            bound = max(bound, min(proved, int(goal.limits[goal.aim]) + 1))
            choice = better if better and self.menu.is_priced[list(better.rows)].all() else choice
        return choice, bound

    def least_with_any_stage(self, most: int, work: int) -> int:
        """A bound on memory for the answers that have stages, be they of no help."""
        menu = replace(self.menu, relieves=np.full_like(self.menu.relieves, UNLIMITED))
        hopeful = viable(menu, np.arange(len(menu.peak)), Goal(LEAST_MEMORY, most, work).limits)
        return int(hopeful.least[:, MEMORY].min(initial=most + 1))

    def _search(self, run: Run) -> Search:
        return Search(
            self.menu, self.catalogue.refine, _by_cpsat(run) if self._recipe.chooses_by_cpsat else good_choices
        )

    def _plan(self, choice: Choice, goal: Goal, run: Run) -> StripPlan | None:
        if not choice.rows:
            return None
        split = self.problem.split([self.catalogue.stage(row) for row in choice.rows])
        overhead = int(self.menu.costs[list(choice.rows), MEMORY].sum())
        enough = (choice.memory if goal.aim == MEMORY else goal.memory) - overhead
        found = allocated(
            split, self._recipe.split_allocator, run, lambda found: (found.objective or UNLIMITED) <= enough
        )
        if found.answer is None or (found.objective or 0) + overhead > goal.memory:
            return None
        return StripPlan.of(split, found.answer)

    def _falls_short(self, plan: StripPlan | None, choice: Choice, goal: Goal) -> bool:
        return plan is None or self._cost(plan, goal) > choice.cost(goal.aim)

    def _beyond(self, plan: StripPlan | None, goal: Goal) -> Goal:
        return goal.at_most(self._cost(plan, goal) - 1) if plan else goal

    def _cost(self, plan: StripPlan, goal: Goal) -> int:
        used = usage(self.problem, plan)
        return used.memory if goal.aim == MEMORY else used.work


def _cpsat(menu: Menu, rows: Ints, goal: Goal, run: Run) -> tuple[Choice | None, int]:
    with run.start_up():
        from ..cpsat import TooLargeError
        from .cpsat import best_choice
    with suppress(TooLargeError):
        return best_choice(menu, rows, goal, run)
    return None, 0


def _by_cpsat(run: Run) -> Chooser:
    def choose(menu: Menu, rows: Ints, goal: Goal) -> list[Choice]:
        rows = viable(menu, rows, goal.limits).rows
        found = _cpsat(menu, rows, goal, run)[0] if len(rows) else None
        return [found] if found else []

    return choose
