"""The searches for `latency`: HEFT, then annealing, then annealing beside a proof."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count, islice

from ...incumbent import Incumbent
from ...run import Run
from ..evaluate import best_single_device, evaluate
from ..heft import heft, heft_retries
from ..pack import pack
from ..problem import Placement, PlaceProblem
from .annealer import Annealer
from .recipes import COLD, RECIPES, WARM

_FEW_OPS = 12
"""Up to here, HEFT's retries or a proof are over sooner than Numba has loaded."""
_PROVABLE_OPS = 64
_QUICK_WORK = 10_000_000
"""About a tenth of a second."""
_QUICK_SWEEPS = 600
_SWEEPS_TO_COOL = 50
"""A round with fewer cannot win back what heat loses."""
_MOST_DOUBLINGS = 5
_CONSTRAINTS_PER_SECOND = 5_000
_MOST_CONSTRAINTS = 1_000_000


def quick_search(problem: PlaceProblem, best: Incumbent[Placement], run: Run) -> None:
    """A fixed amount of work. It needs no incumbent, but improves one."""
    run = run.until(lambda: best.closed)
    starts = _starts(problem, best, run)
    if problem.op_count <= _FEW_OPS:
        heft_retries(problem, best, run)
    elif starts and not run.expired:
        annealer = Annealer(problem)
        work = _first_work(annealer)
        if work >= _SWEEPS_TO_COOL * annealer.sweep_work:
            for start in starts:
                best.offer(annealer.annealed(start, WARM, work, best.bound, run, 0))
        best.offer(annealer.annealed(best.answer or starts[0], COLD, work, best.bound, run, 1))


def anneal(problem: PlaceProblem, best: Incumbent[Placement], run: Run) -> None:
    """Two passes through the recipes."""
    if (single := best_single_device(problem)) is not None:
        best.offer(single)
    quick_search(problem, best, run)
    for _ in islice(_rounds(problem, best, run.until(lambda: best.closed)), 2 * len(RECIPES)):
        pass


def long_search(problem: PlaceProblem, best: Incumbent[Placement], run: Run) -> None:
    """After `quick_search`, until the run expires or closes."""
    run = run.until(lambda: best.closed)
    if best.answer is None or problem.op_count <= _FEW_OPS:
        _solve_briefly(problem, best, run)
    lanes = [_rounds(problem, best, run, lane) for lane in range(run.workers)]
    for _ in islice(lanes[0], len(RECIPES)):  # This compiles both kernels, for which a lane would be charged.
        pass
    part = run.share(3 / 4 if problem.op_count <= _PROVABLE_OPS else 1 / 4)
    if best.answer is not None and _is_worth_building(problem, run):
        with run.start_up():
            from .proof import proving
        # Without linear relaxations CP-SAT proves most schedules several times sooner; those that pack need them.
        beside = lanes[: run.workers - 1]
        if beside and problem.op_count <= _PROVABLE_OPS:
            beside[0] = _then(beside[0], part.share(1 / 2), proving(problem, best, part, linearization=2))
        part.side_by_side(proving(problem, best, part, linearization=0), *beside)
    run.side_by_side(*lanes)


def _starts(problem: PlaceProblem, best: Incumbent[Placement], run: Run) -> list[Placement]:
    """The incumbent, and HEFT's answer, which may improve past it even if it starts behind."""
    greedy = Incumbent[Placement](partial(evaluate, problem))
    heft(problem, greedy, run)
    if greedy.answer is not None:
        best.offer(greedy.answer)
    if best.answer is None and not run.expired:
        heft_retries(problem, best, run)
        pack(problem, best, run)
    return list(filter(None, [greedy.answer, None if best.answer is greedy.answer else best.answer]))


def _first_work(annealer: Annealer) -> int:
    return min(_QUICK_WORK, _QUICK_SWEEPS * annealer.sweep_work)


def _rounds(problem: PlaceProblem, best: Incumbent[Placement], run: Run, lane: int = 0) -> Iterator[None]:
    """Each starts from the incumbent. The work doubles after every pass through the recipes."""
    if run.expired or best.answer is None or not problem.op_count:
        return
    annealer = Annealer(problem)
    for number in count():
        if run.expired:
            return
        passes, turn = divmod(number, len(RECIPES))
        recipe, work = RECIPES[(turn + 3 * lane) % len(RECIPES)], _first_work(annealer) << min(passes, _MOST_DOUBLINGS)
        if recipe.sweeps:
            work = max(work, annealer.sweep_work * _SWEEPS_TO_COOL // 2 << min(passes, _MOST_DOUBLINGS))
        found = annealer.annealed(best.answer, recipe, work, best.bound, run, (lane + 1) * 2**32 + number)
        best.offer(found, wins_ties=True)
        yield


def _then(lane: Iterator[None], run: Run, following: Iterator[None]) -> Iterator[None]:
    for _ in lane:
        yield
        if run.expired:
            break
    yield from following


def _is_worth_building(problem: PlaceProblem, run: Run) -> bool:
    link_classes = min(problem.transfer.shape[1] - 1, problem.device_count)
    per_device = 2 * problem.op_count + len(problem.hold_op) + len(problem.flow_op) * max(link_classes, 1)
    count = per_device * problem.device_count
    return not run.expired and count <= _MOST_CONSTRAINTS and run.affords(count / _CONSTRAINTS_PER_SECOND)


def _solve_briefly(problem: PlaceProblem, best: Incumbent[Placement], run: Run) -> None:
    """It leaves half of the time to the annealer, once that has an answer to start from."""
    if _is_worth_building(problem, run):
        with run.start_up():
            from ...cpsat import TooLargeError
            from ..cpsat import solve
        half = run.share(1 / 2)
        with suppress(TooLargeError):
            solve(problem, best, run.until(lambda: best.answer is not None and half.expired))
