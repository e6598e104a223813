"""Refuting a limit by cases: of some ops that no dependency orders, one must come first, and one last."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ...graph.index import Ints
from .precedences import Allowance, Precedences

_DEEPEST = 3
_SPLITS_TRIED = 3
_FULLEST_OPS = 20
_CASE_WORK_PER_PAIR = 150

Split = tuple[Ints, bool]
"""Ops, and whether the cases name the last of them rather than the first."""


def is_refuted_by_cases(known: Precedences, allowance: Allowance) -> bool:
    def fails(case: Precedences, edges: Ints, depth: int) -> bool:
        case_work = min(allowance.work, _CASE_WORK_PER_PAIR * known.problem.op_count**2)
        share = Allowance(allowance.run, case_work)
        narrower = case.assuming(edges, share)
        allowance.work -= case_work - share.work
        return narrower is None or (depth > 1 and any_split_fails(narrower, _around_fullest_ops(narrower), depth - 1))

    def any_split_fails(case: Precedences, splits: Iterator[Split], depth: int) -> bool:
        return any(
            all(not allowance.is_spent and fails(case, edges, depth) for edges in _cases(*split))
            for split in islice(splits, _SPLITS_TRIED)
        )

    return any(
        any_split_fails(known, splits(known), depth)
        for depth in range(1, _DEEPEST + 1)
        for splits in (_at_the_ends, _around_fullest_ops)
    )


def _at_the_ends(known: Precedences) -> Iterator[Split]:
    """A cut lets each final op run last of all, when little is live, but one of them must be first."""
    final = np.setdiff1d(known.problem.given_order, known.edges[:, 0])
    if len(final) > 1:
        yield final, False


def _around_fullest_ops(known: Precedences) -> Iterator[Split]:
    source, target = known.edges.T
    for op in np.argsort(-known.least_memory, kind="stable")[:_FULLEST_OPS]:
        for ops, is_last in ((source[target == op], True), (target[source == op], False)):
            if len(ops := np.unique(ops)) > 1:
                yield ops, is_last


def _cases(ops: Ints, is_last: bool) -> Iterator[Ints]:
    """The edges of each case."""
    for op in ops:
        others = ops[ops != op]
        columns = np.full_like(others, op), others
        yield np.stack(columns[::-1] if is_last else columns, axis=1)
