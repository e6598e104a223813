"""omnimalloc's default allocator, which is a portfolio of greedy ones, and its search."""

from contest import Attempt, timed
from omnimalloc import Allocation
from omnimalloc.allocators import BaseAllocator, OmniAllocator, SupermallocAllocator

from optsolve import Model

from .lifetimes import blocks_of, packed

_THREADS = 6
"""With fewer, the search never aims at the live peak, and packs worse even on two cores."""


def default(model: Model, seconds: float) -> Attempt:
    return _attempt(OmniAllocator(), model, seconds)


def search(model: Model, seconds: float) -> Attempt:
    return _attempt(SupermallocAllocator(timeout=seconds, num_threads=_THREADS), model, seconds)


def _attempt(allocator: BaseAllocator, model: Model, seconds: float) -> Attempt:
    blocks = blocks_of(model)
    rows = zip(blocks.size.tolist(), blocks.first.tolist(), blocks.end.tolist(), strict=True)
    allocations = tuple(Allocation(number, *row) for number, row in enumerate(rows))
    placed, took = timed(lambda: allocator.allocate(allocations), seconds)
    offsets = [allocation.offset for allocation in sorted(placed, key=lambda allocation: allocation.id)]
    return packed(model, blocks, offsets, took, blocks.live_peak)
