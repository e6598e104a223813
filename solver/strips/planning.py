"""From choices to plans: the ordinary scheduler and allocator, on the graph with or without stages."""

from collections.abc import Callable
from functools import partial

from ..allocate.evaluate import evaluate as evaluate_layout
from ..allocate.problem import AllocateProblem, Layout
from ..incumbent import Incumbent
from ..judge import Method
from ..run import Run
from .problem import Split

Allocator = Method[AllocateProblem, Layout]


def allocated(
    split: Split, allocator: Allocator, run: Run, is_done: Callable[[Incumbent[Layout]], bool] = lambda _: False
) -> Incumbent[Layout]:
    found: Incumbent[Layout] = Incumbent(partial(evaluate_layout, split.allocation))
    allocator(split.allocation, found, run.until(lambda: is_done(found)))
    return found
