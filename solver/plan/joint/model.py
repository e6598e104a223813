"""The whole model, for any goal."""

from ortools.sat.python.cp_model import LinearExprT

from ...cpsat import common_unit
from ...place.sat.choices import check_magnitude
from ...run import Run
from .choices import Choices
from .clock import clock_for, time_unit
from .goal import Excess, Goal
from .memory import Depth, DeviceMemory, Extent
from .menu import Menu
from .symmetry import equal_devices, order_by_first_use
from .timing import Timing
from .transfers import busy_time

_HEADROOM = 2**12
"""CP-SAT adds up the domains of all variables in 64 bits."""


class JointModel:
    """`cost` times `scale` is the goal's value. No plan costs less than `floor`, and one costs `ceiling`."""

    def __init__(self, menu: Menu, goal: Goal, depth: Depth, floor: int, ceiling: int | None, run: Run) -> None:
        self.extent = Extent(menu)
        tight = self.extent.tight_devices(goal)
        tracks_lifetimes = depth > Depth.KERNEL
        self.clock = clock_for(menu, goal == "latency", tracks_lifetimes, ceiling)
        check_magnitude(_HEADROOM * self.clock.for_ever)
        self.choices = Choices(menu, run)
        self.sat = self.choices.sat
        self.timing = Timing(self.choices, self.clock)
        if tracks_lifetimes or self.clock.kind == "real":
            self.timing.one_kernel_at_a_time()
        self.memories = {device: DeviceMemory(self.timing, self.extent, device, depth) for device in tight}
        self.twins = equal_devices(menu, goal)
        order_by_first_use(self.choices, self.twins)

        self.scale, amounts, most = self._excess(goal) if isinstance(goal, Excess) else self._time()
        most = most if ceiling is None else ceiling
        check_magnitude(most // self.scale)
        self.cost = self.sat.new_int_var(min(floor, most) // self.scale, most // self.scale, "")
        for amount in amounts:
            self.sat.add(self.cost >= amount)

    def _excess(self, goal: Excess) -> tuple[int, list[LinearExprT], int]:
        extent = self.extent
        allowance = {at: goal.allowance.item(at) for at in self.memories if goal.allowance[at] < extent.most_bytes}
        scale = common_unit([extent.unit, *allowance.values()])
        amounts: list[LinearExprT] = []
        for device, allowed in allowance.items():
            memory = self.memories[device]
            units = memory.arena + memory.weights if goal.counts_weights else memory.arena
            amounts.append(units * (extent.unit // scale) - allowed // scale)
        return scale, amounts, extent.most_bytes

    def _time(self) -> tuple[int, list[LinearExprT], int]:
        choices, menu, clock = self.choices, self.choices.menu, self.clock
        if clock.kind == "real":
            loads = (choices.load(device, clock.nanoseconds) for device in menu.devices)
            return clock.nanoseconds, [*self.timing.end_tick, *loads], clock.last_tick * clock.nanoseconds
        # One device never waits, so its latency is its busy time too.
        tick = time_unit(menu)
        compute = sum(max(variant.time.values(), default=0) for variant in menu.variants)
        most = compute + sum(map(max, menu.transfer_times.values()))
        return tick, [busy_time(choices, device, tick) for device in menu.devices], most
