"""Dynamic programming along the chain, keeping at each place the partial choices that no other beats."""

import numpy as np

from ...graph.index import Ints
from .menu import MEMORY, Chain, Choice, Goal, Menu, least_peak

_WIDTH = 200
_PEAK = 3
"""A partial choice is its three costs, and then its peak."""


def good_choices(menu: Menu, rows: Ints, goal: Goal) -> list[Choice]:
    """Those within the goal's limits, the best first. Beyond a fixed width the worst are dropped."""
    chain = Chain(menu, rows)
    labels = [np.array([[0, 0, 0, least_peak(menu, rows)]])]
    paths: list[list[tuple[int, ...]]] = [[()]]
    for place, arcs in enumerate(chain.by_place(chain.head)[1:], 1):
        reached = [_extended(labels[-1], np.zeros(3, np.int64), chain.gap_peak[place - 1])]
        origins: list[tuple[tuple[int, ...], tuple[int, ...]]] = [(path, ()) for path in paths[-1]]
        for row, tail in zip(rows[arcs].tolist(), chain.tail[arcs].tolist(), strict=True):
            reached.append(_extended(labels[tail], menu.costs[row], menu.peak[row]))
            origins += [(path, (row,)) for path in paths[tail]]
        kept = _unbeaten(merged := np.concatenate(reached), goal)
        labels.append(merged[kept])
        paths.append([origins[label][0] + origins[label][1] for label in kept.tolist()])
    finished = zip(_totals(labels[-1]).tolist(), paths[-1], strict=True)
    return [Choice(memory, work, ops, path) for (memory, work, ops), path in finished]


def _extended(labels: Ints, costs: Ints, peak: int) -> Ints:
    return np.column_stack((labels[:, :_PEAK] + costs, np.maximum(labels[:, _PEAK], peak)))


def _totals(labels: Ints) -> Ints:
    totals = labels[:, :_PEAK].copy()
    totals[:, MEMORY] += labels[:, _PEAK]
    return totals


def _unbeaten(labels: Ints, goal: Goal) -> Ints:
    totals = _totals(labels)
    waiting = np.lexsort(totals.T[list(reversed(goal.aims))])
    waiting = waiting[(totals[waiting] <= goal.limits).all(axis=1)]
    kept: list[int] = []
    while len(waiting) and len(kept) < _WIDTH:
        kept.append(waiting[0])
        waiting = waiting[(labels[waiting] < labels[waiting[0]]).any(axis=1)]
    return np.array(kept, np.int64)
