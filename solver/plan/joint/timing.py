"""When each op runs. The ops of a kernel share its times, so that dependencies propagate before fusion is decided."""

from collections import defaultdict
from collections.abc import Callable

from ortools.sat.python.cp_model import Domain, IntervalVar, IntVar, LinearExpr, LinearExprT

from .choices import Choices
from .clock import Clock
from .menu import Variant
from .transfers import arrival


class Timing:
    def __init__(self, choices: Choices, clock: Clock) -> None:
        self.choices, self.clock = choices, clock
        self._sat, self._menu = choices.sat, choices.menu
        # By op.
        self.start: list[IntVar] = []
        self.end: list[IntVar] = []
        self.end_tick: list[IntVar] = []
        for op in range(len(self._menu.alone)):
            self._add_op(op)

        self._fused_ops_start_together()
        self._kernels_wait_for_their_inputs()
        self._stated_orders_are_kept()
        self._dependencies_never_point_back()

    def readers(self, name: str) -> dict[int, list[Variant]]:
        """The variants that read the tensor, by an op of theirs that stands for them."""
        reads, readers = self._menu.wiring.reads, defaultdict(list)
        for variant in self.choices.readers[name]:
            readers[next((op for op in variant.ops if name in reads[op]), variant.ops[-1])].append(variant)
        return readers

    def delivered(self, name: str, nanoseconds: int) -> LinearExprT:
        """The moment at which a transfer that takes this long ends."""
        producer = self._menu.wiring.producer.get(name)
        return self.clock.turns * ((0 if producer is None else self.end_tick[producer]) + self.clock.delay(nanoseconds))

    def one_kernel_at_a_time(self) -> None:
        clock, on_device, instant = self.clock, defaultdict(list), list[IntervalVar]()
        for variant, on in self.choices.on.items():
            for device, runs in on.items():
                start, time = self.start[variant.ops[-1]], variant.time[device]
                interval = self._sat.new_optional_fixed_size_interval_var(start, clock.length(time), runs, "")
                on_device[device].append(interval)
                if clock.turns > 1 and not time:
                    instant.append(interval)
        # Kernels that take no time also take turns across devices.
        for intervals in (*on_device.values(), instant):
            self._sat.add_no_overlap(intervals)
        if clock.kind == "steps":
            kernels = LinearExpr.sum([self.choices.runs([variant]) for variant in self._menu.variants])
            for end in self.end:
                self._sat.add(end <= kernels)

    def _add_op(self, op: int) -> None:
        sat, clock = self._sat, self.clock
        start, end = (sat.new_int_var(0, clock.for_ever - 1, "") for _ in range(2))
        sat.add(end == start + self._over_holders(op, clock.length))
        self.start.append(start)
        self.end.append(end)
        self.end_tick.append(end if clock.turns == 1 else self._tick_of(op, end))

    def _tick_of(self, op: int, end: IntVar) -> IntVar:
        sat, clock = self._sat, self.clock
        ticks = Domain(0, clock.last_tick)
        if clock.kind == "beats":
            ticks = Domain.from_values(range(0, clock.last_tick + 1, 2))
        tick, turn = sat.new_int_var_from_domain(ticks, ""), sat.new_int_var(0, clock.turns - 1, "")
        is_instant = self._over_holders(op, lambda time: int(not time))
        sat.add(end == clock.turns * tick + turn)
        sat.add(turn >= 2 * is_instant)
        sat.add(turn <= (clock.turns - 1) * is_instant)
        return tick

    def _over_holders(self, op: int, amount: Callable[[int], int]) -> LinearExpr:
        holders = self._menu.holders(op)
        return self.choices.total((each, at, amount(time)) for each in holders for at, time in each.time.items())

    def _fused_ops_start_together(self) -> None:
        for variant in self._menu.variants:
            for op in variant.ops[:-1]:
                for moments in (self.start, self.end):
                    self._sat.add(moments[op] == moments[variant.ops[-1]]).only_enforce_if(self.choices.runs([variant]))

    def _kernels_wait_for_their_inputs(self) -> None:
        menu, choices = self._menu, self.choices
        for name in choices.in_time(menu.graph.tensors):
            for op, variants in self.readers(name).items():
                if (producer := menu.wiring.producer.get(name)) is not None:
                    self._sat.add(self.start[op] >= self.end[producer]).only_enforce_if(choices.runs(variants))
                if self.clock.kind != "steps" and name in menu.transfer_times and menu.is_sent(name):
                    is_read = {device: choices.runs(variants, device) for device in menu.devices}
                    for time, takes_as_long in arrival(choices, name, is_read):
                        self._sat.add(self.start[op] >= self.delivered(name, time)).only_enforce_if(takes_as_long)

    def _stated_orders_are_kept(self) -> None:
        op_id = self._menu.graph.index.op_id
        for first, second in ((op_id[a], op_id[b]) for a, b in self._menu.graph.before):
            are_apart = self.choices.runs(each for each in self._menu.holders(second) if first not in each.ops)
            self._sat.add(self.start[second] >= self.end[first]).only_enforce_if(are_apart)

    def _dependencies_never_point_back(self) -> None:
        """Implied, and true whatever is fused, between ops that are never recomputed."""
        copied = {op for variant in self._menu.variants for op in variant.recomputed}
        for op, predecessors in enumerate(self._menu.wiring.predecessors):
            for earlier in predecessors:
                if copied.isdisjoint((op, earlier)):
                    self._sat.add(self.start[op] >= self.start[earlier])
                    self._sat.add(self.end[op] >= self.end[earlier])
