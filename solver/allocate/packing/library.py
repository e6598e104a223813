"""The packers that omnimalloc supplies. A call cannot be stopped, and its memory grows with the pairs of blocks that
are live together, so each is kept short and skipped on inputs that are too dense for it."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from ...incumbent import Incumbent
from ...run import Run
from .lowest_fit import lowest_fit, settled
from .problem import Blocks, Offsets

_GREEDY_CONFLICTS = 15_000_000
"""About 500 MB."""
_QUICK_CONFLICTS = 100_000
"""So few take only milliseconds, which is worth it even when time is up."""
_SEARCH_BLOCKS = 150
"""It reads the clock only every 256 nodes, which on larger inputs can take seconds."""
_SEARCH_KEYS = ("TWA", "TAW", "WAT")
"""Orders of the blocks, in omnimalloc's letters."""
_GREEDY_KEYS = (*_SEARCH_KEYS, "", "AWT", "ATW", "WTA", "ZAT", "ZTA", "OAT", "OTA", "LAT", "UAT")
_NODES_PER_BLOCK = (4, 32, 256)


def greedy_by_size(blocks: Blocks, best: Incumbent[Offsets], run: Run) -> None:
    """Largest block first, each at the lowest offset that is free throughout its life."""
    is_quick = blocks.conflict_count <= _QUICK_CONFLICTS
    if run.expired and not is_quick:
        return
    if blocks.has_side_constraints or blocks.conflict_count > _GREEDY_CONFLICTS:
        best.offer(lowest_fit(blocks, np.argsort(-blocks.size, kind="stable"), lambda: run.expired))
        return
    with run.start_up():
        from omnimalloc.allocators import GreedyBySizeAllocator
    best.offer(_offsets(blocks, GreedyBySizeAllocator().allocate(_allocations(blocks))))


def branch_and_bound(blocks: Blocks, best: Incumbent[Offsets], run: Run) -> None:
    """Short searches on one thread, each ended by a count of nodes. A failed one proves nothing."""
    if len(blocks) > _SEARCH_BLOCKS or run.expired:
        return
    with run.start_up():
        from omnimalloc._cpp import Partition, greedy_pack_portfolio

        from .branching_process import packed_within

    def offer(found: Any) -> None:
        if found:
            best.offer(settled(blocks, _offsets(blocks, found.allocations), lambda: run.expired))

    partition = Partition.from_allocations(_allocations(blocks))
    offer(greedy_pack_portfolio(partition, _GREEDY_KEYS, None, 1))
    for nodes, at_bound, keys in product(_NODES_PER_BLOCK, (True, False), _SEARCH_KEYS):
        if best.closed or best.objective is None or run.expired:
            return
        height = best.bound if at_bound else best.objective - 1
        with run.lending() as seconds:
            found = packed_within(partition, keys, height, nodes * len(blocks), seconds)
        offer(found)


def _allocations(blocks: Blocks) -> tuple[Any, ...]:
    from omnimalloc import Allocation

    rows = zip(blocks.size.tolist(), blocks.first.tolist(), blocks.end.tolist(), strict=True)
    return tuple(Allocation(block, size, first, end) for block, (size, first, end) in enumerate(rows))


def _offsets(blocks: Blocks, placed: Iterable[Any]) -> Offsets:
    offsets = np.zeros(len(blocks), np.int64)
    for allocation in placed:
        offsets[allocation.id] = allocation.offset
    return offsets
