"""Extra dependencies that some optimal order obeys, so that a search meets far fewer sets of finished ops.

An op can wait until just before its only successor if it never lowers the live bytes, and its step there would be no
higher than the successor's. Such ops form trees, and each tree can run in one piece once all that it needs is ready.
"""

from itertools import pairwise

import numpy as np

from ...graph.dag import listed_rows
from ...graph.index import NOBODY, Ints, ints
from .problem import ScheduleProblem


def delayed_edges(problem: ScheduleProblem) -> tuple[Ints, Ints]:
    """Sources and targets. They imply the graph's own edges, and need not point forwards."""
    count, parent = problem.op_count, _waits_for_successor(problem)
    waiting = np.flatnonzero(parent != NOBODY)
    children = listed_rows(count, parent[waiting], waiting)
    first = list(range(count))
    edges: set[tuple[int, int]] = set()
    for root in np.flatnonzero(parent == NOBODY).tolist():
        tree = _post_order(root, children)
        edges.update(pairwise(tree))
        for op in tree:
            first[op] = tree[0]
    edges.update((source, first[target]) for source, target in problem.edges if first[source] != first[target])
    pairs = sorted(edges)
    return ints(source for source, _ in pairs), ints(target for _, target in pairs)


def _waits_for_successor(problem: ScheduleProblem) -> Ints:
    """By op: that successor, or NOBODY."""
    count, least_added = problem.op_count, problem.tables.step_bytes - problem.may_spare
    successor = np.full(count, NOBODY)
    successor[problem.edge_source] = problem.edge_target
    read_buffer, read_op = problem.freeing_reads
    may_free = np.zeros(count, np.int64)
    np.add.at(may_free, read_op, problem.buffers.size[read_buffer])
    never_lowers = problem.kept >= may_free
    # An op that cannot work in place does not free that operand either, so the two cancel.
    stays_below = may_free + least_added - problem.kept <= least_added[successor]
    has_one_successor = np.bincount(problem.edge_source, minlength=count) == 1
    return np.where(has_one_successor & never_lowers & stays_below, successor, NOBODY)


def _post_order(root: int, children: list[list[int]]) -> list[int]:
    backwards, pending = [], [root]
    while pending:
        backwards.append(pending.pop())
        pending += children[backwards[-1]]
    return backwards[::-1]
