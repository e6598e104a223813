"""A placement for weights that the quicker devices cannot all hold: a knapsack, which no cut of the graph finds."""

import numpy as np

from ...graph.index import Ints
from ..place.grouping import distinct_pairs, sums
from ..place.problem import PlaceProblem


def spilled(place: PlaceProblem) -> Ints | None:
    """By op. The units that gain least for each byte go to the roomiest device, and the rest fill the others in order.

    None if all the weights fit the quicker devices. Arenas and links are left for the caller to check.
    """
    host, total = int(place.memory.argmax()), place.time.sum(axis=0)
    quicker = [number for number in np.argsort(total, kind="stable").tolist() if total[number] < total[host]]
    if not quicker or not place.unit_allowed[:, host].all():
        return None
    unit, tensor = distinct_pairs(place.unit[place.hold_op], place.hold_tensor)
    size = sums(place.unit_count, unit, place.size[tensor])
    may_leave = place.candidates[:, quicker].any(axis=1)
    room = ((place.memory - place.reserved)[quicker] - place.unit_footprint[may_leave].max(initial=0)).clip(0).tolist()
    if int(size.sum()) <= sum(room):
        return None
    gain = (place.unit_time[:, host] - place.unit_time[:, quicker[0]]) * may_leave
    by_worth = np.argsort(-gain / size.clip(1), kind="stable")
    chosen = by_worth[(np.cumsum(size[by_worth]) <= sum(room)) & (gain[by_worth] > 0)]
    device, turn = np.full(place.unit_count, host), 0
    for each in np.sort(chosen).tolist():
        if size[each] > room[turn] and turn + 1 < len(quicker):
            turn += 1
        if size[each] <= room[turn] and place.candidates[each, quicker[turn]]:
            device[each] = quicker[turn]
            room[turn] -= size.item(each)
    return np.asarray(device[place.unit])
