"""What the joint model minimises: the user's objective, or a question about memory once nothing fits."""

from dataclasses import dataclass

import numpy as np

from ....graph.index import Ints
from ...place.problem import UNLIMITED
from ..problem import Plan, PlanProblem


@dataclass(frozen=True, eq=False)
class Excess:
    """The most bytes by which any device passes its allowance."""

    allowance: Ints
    counts_weights: bool = True

    def of(self, plan: Plan) -> int:
        return int((plan.heights + self.counts_weights * plan.timetable.held - self.allowance).max(initial=0))


Goal = Excess | str
"""A string is `latency` or `throughput`."""


def stated_goal(problem: PlanProblem) -> Goal:
    objective = problem.options.objective
    return Excess(np.zeros_like(problem.place.memory)) if objective == "memory" else objective


def largest_arena(problem: PlanProblem) -> Excess:
    return Excess(np.zeros_like(problem.place.memory), counts_weights=False)


def any_plan(problem: PlanProblem) -> Excess:
    return Excess(np.full_like(problem.place.memory, UNLIMITED))
