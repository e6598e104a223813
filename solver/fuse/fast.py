"""The selection that the prices point to, then greedy where that is not proved best."""

from ..incumbent import Incumbent
from ..run import Run
from .bounds import quick_bound
from .candidates import candidates_of, selection_of
from .greedy import best_first, greedy, take_in_order
from .prices import prices_of
from .problem import FuseProblem, Selection


def fast(problem: FuseProblem, best: Incumbent[Selection], run: Run) -> None:
    best.offer(())
    candidates = candidates_of(problem, run)
    priced = [candidate for candidate in prices_of(problem, candidates).raisers if candidate.benefit > 0]
    best.offer(selection_of(take_in_order(problem, priced + best_first(candidates.items), run)))
    quick_bound(problem, best, run)
    if not best.closed and not problem.sparing(run).expired:
        greedy(problem, best, run)
