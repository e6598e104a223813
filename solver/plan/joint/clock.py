"""How the model counts time. A moment is a tick times `turns`, plus a turn within that tick.

As in the evaluator, whatever has taken time ends at turn 0, and the kernels that take none follow one by one. Those
that take time start at the last turn: no earlier turn could shorten a lifetime.
"""

from dataclasses import dataclass
from typing import Literal

from ...cpsat import common_unit
from .menu import Menu


@dataclass(frozen=True)
class Clock:
    kind: Literal["real", "steps", "beats"]
    """`real` counts nanoseconds. `steps` only orders the kernels. `beats` keeps just which events coincide: kernels
    end on even ticks, and each kernel or transfer that takes any time takes one tick. Where waiting is free, a plan can
    be stretched from real time to beats and back without two blocks coming to overlap."""
    last_tick: int
    turns: int = 1
    nanoseconds: int = 1
    """Of a real tick."""

    def duration(self, nanoseconds: int) -> int:
        return 1 if self.kind == "steps" else self.delay(nanoseconds)

    def delay(self, nanoseconds: int) -> int:
        if self.kind == "real":
            return nanoseconds // self.nanoseconds
        return int(self.kind == "beats" and nanoseconds > 0)

    def length(self, nanoseconds: int) -> int:
        """The moments from a kernel's start to its end."""
        ticks = self.duration(nanoseconds)
        return (ticks - 1) * self.turns + 1 if ticks else int(self.turns > 1)

    @property
    def for_ever(self) -> int:
        return (self.last_tick + 1) * self.turns


def clock_for(menu: Menu, is_for_latency: bool, tracks_lifetimes: bool, ceiling: int | None) -> Clock:
    count = len(menu.alone)
    if len(menu.devices) == 1 or not (is_for_latency or tracks_lifetimes):
        return Clock("steps", count)
    instant = len({variant.ops[-1] for variant in menu.variants if 0 in variant.time.values()})
    turns = instant + 2 if tracks_lifetimes else 1
    if not is_for_latency:
        return Clock("beats", 2 * count, turns)
    # A kernel may have to wait one nanosecond, so that its result arrives after one that takes no time has run.
    tick = 1 if tracks_lifetimes and instant else time_unit(menu)
    return Clock("real", (_one_thing_at_a_time(menu) if ceiling is None else ceiling) // tick, turns, tick)


def time_unit(menu: Menu) -> int:
    kernels = (time for variant in menu.variants for time in variant.time.values())
    return common_unit(set(kernels).union(*menu.transfer_times.values()))


def _one_thing_at_a_time(menu: Menu) -> int:
    """Nanoseconds within which some plan ends, if there is any."""
    slowest = (max([1, *(t for each in menu.holders(op) for t in each.time.values())]) for op in range(len(menu.alone)))
    return sum(slowest) + sum(map(max, menu.transfer_times.values()))
