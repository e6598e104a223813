"""The planning methods by name."""

from ..judge import Method
from .bounds import quick_bound
from .conflicts import explain
from .exact import cpsat, exact, fast
from .problem import Plan, PlanProblem
from .stages import sequential

METHODS: dict[str, Method[PlanProblem, Plan]] = {"exact": exact, "cpsat": cpsat, "fast": fast, "sequential": sequential}
BOUND = quick_bound
EXPLAIN = explain
