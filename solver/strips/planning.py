"""From choices to plans: the ordinary scheduler and allocator, on the graph with or without stages."""

from collections.abc import Callable
from functools import partial
from itertools import islice

from ..allocate.evaluate import evaluate as evaluate_layout
from ..allocate.packing.problem import Blocks, Offsets
from ..allocate.problem import AllocateProblem, Layout
from ..allocate.staged import fast, pack_order
from ..incumbent import Incumbent
from ..judge import Method
from ..run import Run
from .problem import Split

Allocator = Method[AllocateProblem, Layout]

_QUICK_PASSES = 200


def allocated(
    split: Split, allocator: Allocator, run: Run, is_done: Callable[[Incumbent[Layout]], bool] = lambda _: False
) -> Incumbent[Layout]:
    found: Incumbent[Layout] = Incumbent(partial(evaluate_layout, split.allocation))
    allocator(split.allocation, found, run.until(lambda: is_done(found)))
    return found


def fast_with_pieces(problem: AllocateProblem, best: Incumbent[Layout], run: Run) -> None:
    """Greedy packing alone can lose a third to a stage's many pieces, so a fixed amount of search follows it."""
    fast(problem, best, run)
    if best.answer is not None and not best.closed and not run.expired:
        pack_order(problem, best.answer.order, _promote_briefly, best, run)


def _promote_briefly(blocks: Blocks, best: Incumbent[Offsets], run: Run) -> None:
    with run.start_up():
        from ..allocate.packing.promote import promotions, try_orders
    try_orders(blocks, best, run)
    for _ in islice(promotions(blocks, best, run, 0), _QUICK_PASSES):
        if best.closed or run.expired:
            return
