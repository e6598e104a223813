"""The fusion problem: a graph, rules that say what may be fused, and what a kernel costs."""

from fractions import Fraction
from functools import cached_property

from ...graph.costs import op_time, traffic
from ...graph.errors import OptsolveError
from ...graph.hardware import Device
from ...graph.limits import MAX_TOTAL_NANOSECONDS
from ...graph.op import Op
from ...model import Model
from ...rules.legality import Legality
from ...rules.match import Match
from ...rules.rule import Rule
from ...rules.wiring import Wiring
from ..run import Run

Selection = tuple[Match, ...]
"""The matches to fuse, each legal alone."""

UNITS = {"time": "nanoseconds", "traffic": "bytes", "kernels": "kernels"}

_JUDGING_SECONDS_PER_OP = 2e-5


class FuseProblem:
    def __init__(
        self, model: Model, objective: str = "time", min_benefit: float | None = None, runs_anywhere: bool = False
    ) -> None:
        self.graph = model.graph
        self.rules = model.rules
        self.devices = model.hardware.devices
        self.objective = objective
        self.wiring = Wiring(model.graph)
        self.legality = Legality(self.wiring, model.hardware, model.constraints)
        self.veto = model.veto
        self.runs_anywhere = runs_anywhere
        """Whether kernels will be placed afterwards. If not, they all run on the first device."""
        self._min_benefit = None if min_benefit is None else Fraction(str(min_benefit))
        self._rule_named = {rule.name: rule for rule in model.rules}
        self._devices_for = {rule.name: _covered(self.devices, rule.devices) for rule in model.rules}
        self.unwritable: dict[str, list[str]] = {}
        """By rule: the reason for each of its matches that was vetoed."""
        self.warnings: list[str] = []
        """Matching is charged to a method's time limit, so it is the method that finds out if it was cut short."""

    def rule_of(self, match: Match) -> Rule:
        return self._rule_named[match.rule]

    def devices_of(self, match: Match) -> tuple[Device, ...]:
        return self._devices_for[match.rule]

    def threshold_of(self, match: Match) -> Fraction | None:
        """The least share of its time that the match must save."""
        own = self.rule_of(match).min_benefit
        return self._min_benefit if own is None else own

    def sparing(self, run: Run) -> Run:
        """Ends early enough to untangle and judge a last selection, neither of which can be cut short."""
        return run.sparing(_JUDGING_SECONDS_PER_OP * len(self.graph.ops))

    def cost(self, kernel: Op) -> int:
        if self.objective == "time":
            return op_time(self.graph, kernel, self.devices[0])
        return traffic(self.graph, kernel) if self.objective == "traffic" else int(kernel.op_class != "view")

    @cached_property
    def unfused_costs(self) -> list[int]:
        costs = [self.cost(op) for op in self.graph.ops]
        if self.objective == "time" and sum(costs) > MAX_TOTAL_NANOSECONDS:
            raise OptsolveError(f"the graph takes longer than the limit of {MAX_TOTAL_NANOSECONDS:,} nanoseconds")
        return costs


def _covered(devices: tuple[Device, ...], names: tuple[str, ...]) -> tuple[Device, ...]:
    """No names stand for all devices, and `gpu` covers `gpu[0]` too."""
    return tuple(d for d in devices if not names or d.name in names or d.name.partition("[")[0] in names)
