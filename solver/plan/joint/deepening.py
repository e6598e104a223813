"""Solves the model at one depth after another, until its best solution is a real plan."""

from contextlib import suppress

from ...allocate.packing.methods import PACKERS
from ...cpsat import Effort, Solution, TooLargeError, complete_hint, minimize
from ...incumbent import CPSAT_PROOF, Incumbent, Proof
from ...place.sat.choices import OutOfTimeError
from ...run import Run
from ..problem import Plan
from .decoding import plans_of
from .goal import Excess, Goal
from .hint import hint
from .memory import Depth, Extent
from .menu import Menu
from .model import JointModel

_NOTHING_FITS = Proof("cpsat", "CP-SAT showed that every plan breaks a constraint")
_PATIENCE = {Depth.KERNEL: 0.15, Depth.PEAK: 0.5, Depth.OFFSETS: 1.0}
"""The share of the time left after which a depth is given up if its best solution is no real plan."""
_PACKING_SHARE = 0.1


def deepen(menu: Menu, goal: Goal, best: Incumbent[Plan], run: Run) -> None:
    # Without a tight device, a deeper model adds only the turns that rule out cycles.
    depths = list(Depth) if Extent(menu).tight_devices(goal) else [Depth.KERNEL, Depth.PEAK]
    if isinstance(goal, Excess) and len(menu.devices) == 1:
        depths.remove(Depth.KERNEL)
    # The linear relaxation says little about memory, and slows its search.
    effort = Effort(full_portfolio=True, linearization=int(not isinstance(goal, Excess)))
    with suppress(TooLargeError, OutOfTimeError):
        for depth in depths:
            if not best.closed and not run.expired:
                model = JointModel(menu, goal, depth, best.bound, best.objective, run)
                _Search(model, effort, best, run).solve(_PATIENCE[depth])


class _Search:
    def __init__(self, model: JointModel, effort: Effort, best: Incumbent[Plan], run: Run) -> None:
        self._model, self._effort, self._best, self._run = model, effort, best, run
        self._is_real = True
        """Whether a valid plan is as good as the latest solution."""

    def solve(self, patience: float) -> None:
        model, best, run = self._model, self._best, self._run
        if best.answer is not None:
            hint(model, best.answer)
            complete_hint(model.sat, run.share(0.2))
        trial = run.share(patience)
        outcome = minimize(
            model.sat,
            model.cost,
            run.until(lambda: best.closed or (not self._is_real and trial.expired)),
            self._effort,
            on_solution=lambda solution: self._offer(solution, "fast", run),
            on_bound=lambda steps: best.raise_bound(steps * model.scale, CPSAT_PROOF),
        )
        if outcome.status == "infeasible":
            best.refute(_NOTHING_FITS)
        if outcome.solution and not self._is_real and not best.closed:
            self._offer(outcome.solution, "cpsat", run.share(_PACKING_SHARE))

    def _offer(self, solution: Solution, packer: str, run: Run) -> None:
        best, promised = self._best, solution.value(self._model.cost) * self._model.scale

        def is_kept() -> bool:
            return best.objective is not None and best.objective <= promised

        for plan in () if is_kept() else plans_of(self._model, solution, PACKERS[packer], run):
            best.offer_if_valid(plan)
            if is_kept():
                break
        self._is_real = is_kept()
