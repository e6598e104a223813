"""A share of time for each op, such that no kernel's ops add up to more than the kernel takes."""

from collections.abc import Sequence

from ..run import Run

TimedKernel = tuple[tuple[int, ...], int]
"""Its ops, and its nanoseconds on one device."""

_MOST_KERNELS = 20_000
_WORTHWHILE_GAIN = 1.01


def shares(alone: Sequence[int], kernels: Sequence[TimedKernel], run: Run) -> list[int]:
    """By op, and at most its time alone.

    Serving the ops in order suits paths, and is tight unless kernels overlap heavily. There a linear programme aims at
    the largest sum. Its answer is only a wish, so its rounding errors cannot make a share unsound.
    """
    in_order = _granted(alone, kernels, alone)
    if not len(alone) < len(kernels) <= _MOST_KERNELS or run.expired:
        return in_order
    planned = _granted(alone, kernels, _largest_sum(alone, kernels, run))
    return planned if sum(planned) > _WORTHWHILE_GAIN * sum(in_order) else in_order


def _granted(alone: Sequence[int], kernels: Sequence[TimedKernel], wishes: Sequence[int]) -> list[int]:
    share, slack = [0] * len(alone), [time for _, time in kernels]
    holders: list[list[int]] = [[] for _ in alone]
    for number, (ops, _) in enumerate(kernels):
        for op in ops:
            holders[op].append(number)
    for most in (wishes, alone):
        for op, numbers in enumerate(holders):
            rise = min([most[op] - share[op], *(slack[number] for number in numbers)])
            share[op] += rise
            for number in numbers:
                slack[number] -= rise
    return share


def _largest_sum(alone: Sequence[int], kernels: Sequence[TimedKernel], run: Run) -> Sequence[int]:
    with run.start_up():
        from ortools.linear_solver.pywraplp import Solver  # type: ignore[import-untyped]

    solver = Solver.CreateSolver("GLOP")
    share = [solver.NumVar(0, time, "") for time in alone]
    for ops, time in kernels:
        row = solver.Constraint(0, time)
        for op in ops:
            row.SetCoefficient(share[op], 1)
    for variable in share:
        solver.Objective().SetCoefficient(variable, 1)
    solver.Objective().SetMaximization()
    solver.SetTimeLimit(1 + int(1000 * min(run.remaining, 1)))
    if solver.Solve() != Solver.OPTIMAL:
        run.note_timeout()
        return alone
    return [min(max(int(variable.solution_value()), 0), time) for variable, time in zip(share, alone, strict=True)]
