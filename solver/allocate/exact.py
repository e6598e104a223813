"""The portfolio: the best order, its best packing, other orders, and on small graphs all together."""

from contextlib import suppress

from ..incumbent import Incumbent
from ..run import Run
from ..schedule.evaluate import evaluate as peak_of
from ..schedule.methods import METHODS as SCHEDULERS
from ..schedule.problem import Order
from .bounds import find_order
from .other_orders import other_orders
from .packing.methods import PACKERS
from .problem import AllocateProblem, Layout
from .staged import could_improve, first_fit, pack_order

_JOINT_OPS = 60


def exact(problem: AllocateProblem, best: Incumbent[Layout], run: Run) -> None:
    order = _order_then_pack(problem, "exact", best, run)
    if not best.closed and not run.expired:
        # An order with a higher peak can still pack better.
        pack_order(problem, problem.schedule.given_order, PACKERS["fast"], best, run)
    pack_other_orders(problem, order, best, run.share(0.3 if _suits_joint_model(problem) else 0.9))
    choose_together(problem, best, run)


def cpsat(problem: AllocateProblem, best: Incumbent[Layout], run: Run) -> None:
    _order_then_pack(problem, "cpsat", best, run)
    choose_together(problem, best, run)


def pack_other_orders(problem: AllocateProblem, lean: Order, best: Incumbent[Layout], run: Run) -> None:
    """While bytes are lost to fragmentation."""
    peak = peak_of(problem.schedule, lean)
    run = run.until(lambda: not could_improve(best, peak))
    if problem.has_one_order or run.expired:
        return
    for order in other_orders(problem.schedule, lean, run):
        if could_improve(best, peak_of(problem.schedule, order)):
            pack_order(problem, order, PACKERS["exact"], best, run.share(0.25))


def choose_together(problem: AllocateProblem, best: Incumbent[Layout], run: Run) -> None:
    """Improve the incumbent over all orders, sharings and offsets, if the graph is small."""
    if best.closed or run.expired or not _suits_joint_model(problem):
        return
    with run.start_up():
        from ..cpsat import TooLargeError
        from .cpsat import improve
    with suppress(TooLargeError):
        improve(problem, best, run)


def _order_then_pack(problem: AllocateProblem, method: str, best: Incumbent[Layout], run: Run) -> Order:
    first_fit(problem, best, run)
    order = find_order(problem, SCHEDULERS[method], best, run.share(0.6))
    if not best.closed:
        has_other_orders = method == "exact" and not problem.has_one_order
        share = 0.4 if _suits_joint_model(problem) else 0.6 if has_other_orders else 0.9
        pack_order(problem, order, PACKERS[method], best, run.share(share))
    return order


def _suits_joint_model(problem: AllocateProblem) -> bool:
    return problem.schedule.op_count <= _JOINT_OPS and not problem.has_one_choice
