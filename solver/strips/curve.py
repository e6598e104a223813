"""Memory against extra work."""

from typing import Any

import numpy as np

from ..run import Run
from .answer import work_fields
from .bounds import viable
from .exact import Planner
from .fast import good_choices
from .menu import LEAST_MEMORY, UNLIMITED, Choice, Goal
from .search import Search

_SHARES = (0, 0.01, 0.03, 0.1, 0.3)
_EFFORT = 8_000


def curve(planner: Planner, unsplit: int, answer: Choice, run: Run) -> list[dict[str, Any]]:
    """The best choices found in a short search under each of a few caps, at their prices, and the answer."""
    menu, problem = planner.menu, planner.problem
    points = [answer, Choice(unsplit, 0, 0, ())]
    for share in _SHARES:
        work = int(share * problem.work)
        goal = Goal(LEAST_MEMORY, min(point.memory for point in points if point.work <= work), work)
        if run.expired:
            break
        Search(menu, planner.catalogue.refine, good_choices).least(goal, run, _EFFORT)
        choices = good_choices(menu, viable(menu, np.flatnonzero(menu.is_priced), goal.limits).rows, goal)
        points += [choice for choice in choices if choice.rows]
    if problem.options.budget is None:  # A lower price within the cap is one that no plan reached.
        points = [point for point in points if point.memory >= answer.memory or point.work > (problem.work_cap or 0)]
    falling: list[Choice] = []
    for point in sorted(points, key=lambda point: (point.work, point.memory)):
        if point.memory < (falling[-1].memory if falling else UNLIMITED):
            falling.append(point)
    return [
        {**work_fields(problem, point.work), "memory": point.memory, "stages": len(point.rows)} for point in falling
    ]
