"""The plan that needs the smallest budget, as far as the stages can find it."""

from dataclasses import replace
from functools import partial

from ..incumbent import Incumbent
from ..run import Run
from .bounds import least_arena
from .evaluate import evaluate
from .problem import LARGEST_ARENA, Plan, PlanProblem
from .stages import plan_in_stages


def tightest_plan(problem: PlanProblem, method: str, run: Run) -> Plan | None:
    """It ignores the problem's budget, and keeps to the devices' memories."""
    free = problem.with_budget(None)
    free.options = replace(free.options, objective=LARGEST_ARENA)
    best: Incumbent[Plan] = Incumbent(partial(evaluate, free))
    least_arena(free, best, run)
    for each in dict.fromkeys(("fast", method)):
        if not best.closed:
            plan_in_stages(free, each, best, run)
    return best.answer
