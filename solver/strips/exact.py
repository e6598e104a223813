"""Choose stages, plan the graph that they make, and try other choices while that falls short of its price."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...graph.index import Ints, ints
from ..run import Run
from ..schedule.evaluate import memory_by_step
from .bounds import viable
from .catalogue import Catalogue, highest_between
from .evaluate import usage
from .fast import good_choices
from .menu import MEMORY, OPS, UNLIMITED, WORK, Choice, Menu
from .planning import Allocator, allocated
from .problem import StripPlan, StripsProblem
from .search import Chooser, Search

_CPSAT_ROWS = 3000
_TIE_EFFORT = 40_000
_OTHER_CHOICES = 4


class Recipe(NamedTuple):
    allocator: Allocator
    effort: int = UNLIMITED
    """For the search: about 100,000 a second."""
    chooses_by_cpsat: bool = False
    proves_by_cpsat: bool = False


class Goal(NamedTuple):
    aims: tuple[int, ...]
    """The cost to lower, and then those that break ties."""
    memory: int
    work: int

    @property
    def limits(self) -> Ints:
        return ints((self.memory, min(self.work, UNLIMITED), UNLIMITED))


LEAST_MEMORY = (MEMORY, WORK, OPS)
LEAST_WORK = (WORK, OPS, MEMORY)


class Chosen(NamedTuple):
    plan: StripPlan | None
    """Within the goal's limits, and with stages."""
    bound: int
    """On the first aim, for every answer within the limits that has stages."""


class Planner:
    """What it learns of prices serves every goal that it is given."""

    def __init__(self, problem: StripsProblem, recipe: Recipe, run: Run) -> None:
        self.problem, self.recipe = problem, recipe
        self.catalogue = Catalogue(problem, run.share(0.2))
        self.menu = self.catalogue.menu

    def search(self, menu: Menu, run: Run) -> Search:
        return Search(menu, self.catalogue.refine, _by_cpsat(run) if self.recipe.chooses_by_cpsat else good_choices)

    def reach(self, goal: Goal, run: Run) -> Chosen:
        choice, bound = self._choose(self.menu, goal, run.share(0.65))
        plan = None
        if choice and choice.rows:
            plan = self._plan(choice, goal, self.recipe.allocator, run.share(0.4))
        if choice and (plan is None or self._score(plan, goal)[0] > choice[goal.aims[0]]):
            plan = self._better_plan(plan, choice, goal, run)
        return Chosen(plan, bound)

    def bound(self, goal: Goal, run: Run, effort: int) -> int:
        return self._proved(self.menu, goal, run, effort)[1]

    def least_with_any_stage(self, most: int, work: int) -> int:
        """A weaker bound on memory that also counts stages which cannot help."""
        menu = replace(self.menu, relieves=np.full_like(self.menu.relieves, UNLIMITED))
        hopeful = viable(menu, np.arange(len(menu.peak)), Goal(LEAST_MEMORY, most, work).limits)
        return int(hopeful.least[:, MEMORY].min(initial=most + 1))

    def _proved(self, menu: Menu, goal: Goal, run: Run, effort: int) -> tuple[Choice | None, int]:
        aim = goal.aims[0]
        choice, bound, rivals = self.search(menu, run).least(goal.aims, goal.limits, run, effort)
        if self.recipe.proves_by_cpsat and 0 < len(rivals) <= _CPSAT_ROWS:
            limits = goal.limits
            limits[aim] = choice[aim] - 1 if choice else limits[aim]  # type: ignore[operator]
            better, proved = _cpsat(menu, rivals, limits, aim, run)
            bound = max(bound, min(proved, int(limits[aim]) + 1))
            choice = better if better and menu.is_priced[list(better.rows)].all() else choice
        return choice, bound

    def _choose(self, menu: Menu, goal: Goal, run: Run) -> tuple[Choice | None, int]:
        choice, bound = self._proved(menu, goal, run, self.recipe.effort)
        if choice and choice.rows:
            choice = self.search(menu, run).with_ties_broken(choice, goal.aims, goal.limits, run, _TIE_EFFORT)
        return choice, bound

    def _better_plan(self, plan: StripPlan | None, missed: Choice, goal: Goal, run: Run) -> StripPlan | None:
        """Ops left whole may need more than their floor, or the pieces may pack badly."""
        aim, schedule = goal.aims[0], self.problem.plain.schedule
        floor = memory_by_step(schedule, schedule.given_order)
        given = replace(self.menu, floor=floor, relieves=highest_between(floor, self.menu.first, self.menu.end))
        if (floor > self.menu.floor).any():
            self._proved(given, goal, run.share(0.4), self.recipe.effort)
        priced, tried = np.flatnonzero(given.is_priced), {missed.rows, ()}
        for _ in range(_OTHER_CHOICES):
            limits = goal.limits
            limits[aim] = self._score(plan, goal)[0] - 1 if plan else limits[aim]
            choices = good_choices(given, viable(given, priced, limits).rows, limits, goal.aims)
            if run.expired or not (choice := next((each for each in choices if each.rows not in tried), None)):
                break
            tried.add(choice.rows)
            priced = priced[priced != max(choice.rows, key=given.peak.__getitem__)]
            if other := self._plan(choice, goal, self.recipe.allocator, run.share(0.3)):
                plan = min(filter(None, (plan, other)), key=lambda each: self._score(each, goal))
        return plan

    def _plan(self, choice: Choice, goal: Goal, allocator: Allocator, run: Run) -> StripPlan | None:
        split = self.problem.split([self.catalogue.stage(row) for row in choice.rows])
        overhead = int(self.menu.costs[list(choice.rows), MEMORY].sum())
        enough = (choice.memory if goal.aims[0] == MEMORY else goal.memory) - overhead
        found = allocated(split, allocator, run, lambda found: (found.objective or UNLIMITED) <= enough)
        if found.answer is None or (found.objective or 0) + overhead > goal.memory:
            return None
        return StripPlan.of(split, found.answer)

    def _score(self, plan: StripPlan, goal: Goal) -> list[int]:
        used = usage(self.problem, plan)
        return [(used.memory, used.work, used.ops)[aim] for aim in goal.aims]


def _cpsat(menu: Menu, rows: Ints, limits: Ints, aim: int, run: Run) -> tuple[Choice | None, int]:
    with run.start_up():
        from ..cpsat import TooLargeError
        from .cpsat import best_choice
    with suppress(TooLargeError):
        return best_choice(menu, rows, limits, aim, run)
    return None, 0


def _by_cpsat(run: Run) -> Chooser:
    def choose(menu: Menu, rows: Ints, limits: Ints, aims: Sequence[int]) -> list[Choice]:
        rows = viable(menu, rows, limits).rows
        found = _cpsat(menu, rows, limits, aims[0], run)[0] if len(rows) else None
        within = [each for each in (menu.choice(()), found) if each and (ints(each[:3]) <= limits).all()]
        return sorted(within, key=lambda each: each[aims[0]])

    return choose
