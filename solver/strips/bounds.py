"""What any choice with a given stage must cost: shortest paths along the chain, under each of a few peaks."""

from typing import NamedTuple

import numpy as np

from ...graph.index import Ints
from .menu import MEMORY, UNLIMITED, Chain, Menu, least_peak

_LEVELS = 24


class Viable(NamedTuple):
    """The rows that may be part of a choice within some limits."""

    rows: Ints
    least: Ints
    """By row: no such choice with it has less memory, less work or fewer ops."""


def viable(menu: Menu, rows: Ints, limits: Ints) -> Viable:
    """Peaks are grouped in levels. A choice is charged the bottom of its level, and may use whatever is under the top.

    Each cost takes its own cheapest path, which is what makes this a relaxation.
    """
    rows = rows[(menu.costs[rows] <= limits).all(axis=1) & (menu.peak[rows] < menu.relieves[rows])]
    rows = rows[menu.peak[rows] + menu.costs[rows, MEMORY] <= limits[MEMORY]]
    if not len(rows) or (lowest := least_peak(menu, rows)) > limits[MEMORY]:
        return Viable(rows[:0], menu.costs[:0])
    rows = rows[menu.relieves[rows] > lowest]
    chain, peak = Chain(menu, rows), menu.peak[rows]
    bottom, top = _levels(np.concatenate((peak, chain.gap_peak)), lowest, int(limits[MEMORY]))
    is_useful = (peak[:, None] <= top) & (bottom < menu.relieves[rows, None])
    costs = np.where(is_useful[:, None], menu.costs[rows][:, :, None], UNLIMITED)
    gaps = np.where(chain.gap_peak[:, None] <= top, 0, UNLIMITED)
    before = _cheapest(chain.by_place(chain.head), chain.tail, costs, gaps)
    after = _cheapest(chain.by_place(chain.tail)[::-1], chain.place_count - 1 - chain.head, costs, gaps[::-1])[::-1]
    totals = costs + before[chain.tail] + after[chain.head]
    totals[:, MEMORY] += np.maximum(peak[:, None], bottom)
    is_within = np.logical_and.reduce(totals <= np.minimum(limits, UNLIMITED - 1)[:, None], axis=1)
    kept = is_within.any(axis=1)
    return Viable(rows[kept], totals[kept].min(axis=2, where=is_within[kept, None], initial=UNLIMITED))


def _levels(peaks: Ints, lowest: int, highest: int) -> tuple[Ints, Ints]:
    peaks = np.unique(np.append(peaks[(lowest <= peaks) & (peaks <= highest)], lowest))
    starts = np.unique(np.linspace(0, len(peaks), _LEVELS, endpoint=False).astype(np.int64))
    return peaks[starts], peaks[np.append(starts[1:], len(peaks)) - 1]


def _cheapest(arcs_into: list[Ints], source: Ints, costs: Ints, gaps: Ints) -> Ints:
    """By place, cost and level: the least with which the place is reached from the first."""
    least = np.zeros((len(arcs_into), *costs.shape[1:]), np.int64)
    for place, arcs in enumerate(arcs_into[1:], 1):
        by_stage = (least[source[arcs]] + costs[arcs]).min(axis=0, initial=UNLIMITED)
        least[place] = np.minimum(by_stage, least[place - 1] + gaps[place - 1])
    return least
