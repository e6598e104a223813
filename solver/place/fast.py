"""The bound and every quick heuristic, cheapest first."""

from dataclasses import replace
from functools import partial

from ..incumbent import Incumbent
from ..judge import Method
from ..run import Run
from . import search
from .bounds import bound
from .chain import chain
from .evaluate import best_single_device, evaluate
from .heft import heft, heft_on
from .latency import search as latency_search
from .one_pass import least_loaded
from .pack import pack
from .problem import Placement, PlaceProblem


def single_device(problem: PlaceProblem, best: Incumbent[Placement], run: Run) -> None:
    if (placement := best_single_device(problem)) is not None:
        best.offer(placement)


def fast(problem: PlaceProblem, best: Incumbent[Placement], run: Run) -> None:
    single_device(problem, best, run)
    bound(problem, best, run.share(1 / 3))
    run = run.until(lambda: best.closed)
    if run.expired:
        return
    if problem.objective == "latency":
        _for_latency(problem, best, run)
        return
    chain(problem, best, run.share(1 if problem.pipeline else 1 / 2))
    if problem.pipeline and problem.objective == "throughput" and best.answer is not None:
        return
    for last_resort in (least_loaded, heft, pack):
        if best.answer is None and not run.expired:
            last_resort(problem, best, run)
    search.quick_search(problem, best, run)


def timed_by_heft(
    heuristic: Method[PlaceProblem, Placement], problem: PlaceProblem, best: Incumbent[Placement], run: Run
) -> None:
    """For `latency`, from a heuristic that knows no start times: it balances the devices, and HEFT does the rest."""
    untimed = replace(problem, objective="throughput")
    found: Incumbent[Placement] = Incumbent(partial(evaluate, untimed))
    heuristic(untimed, found, run)
    if found.answer is not None:
        heft_on(problem, found.answer.device, best, run)


def _for_latency(problem: PlaceProblem, best: Incumbent[Placement], run: Run) -> None:
    cut: Incumbent[Placement] = Incumbent(partial(evaluate, problem))
    chain(problem, cut, run.share(1 / 3))
    if cut.answer is not None:
        best.offer(cut.answer)
        heft_on(problem, cut.answer.device, best, run)
    if best.answer is None and not run.expired:
        timed_by_heft(pack, problem, best, run)
    latency_search.quick_search(problem, best, run)
