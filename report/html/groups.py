"""The fused groups, by rule and one by one."""

from collections import defaultdict
from collections.abc import Sequence

from ...graph.units import format_amount, format_bytes, format_nanoseconds
from ...model import Model
from ...solver.driver import Solution
from ...solver.fuse.savings import Saving
from ..views.groups import Group, groups_of
from .charts import GREEN, Scale, bars, counted, hover, listed, rows_figure, tint
from .panel import Figure, Panel, Table

_MOST_DRAWN = 10
_UNITS = {"time": "nanoseconds", "traffic": "bytes", "kernels": "kernels"}


def groups(model: Model, solution: Solution) -> Panel | None:
    result = solution.result
    if result.groups is None:
        return None
    measure = result.options["objective"] if result.problem == "fuse" else "time"
    fused = sorted(groups_of(model, solution), key=lambda group: -getattr(group, measure).amount)
    if not fused:
        return Panel("Fused groups", "Nothing is fused.", [])
    ops = len({op for group in fused for op in (*group.ops, *group.recomputed)})
    caption = f"{ops:,} of {counted(len(model.graph.ops), 'op')} run in {counted(len(fused), 'fused kernel')}."
    rows = [(group.rule, ", ".join(_ops(group)), group.device, *_saved([group])) for group in fused]
    each = Table(("rule", "ops", "device", "time saved", "traffic saved"), rows, (0, 1, 2), "Every group")
    return Panel("Fused groups", caption, [_by_rule(fused), _largest(fused, measure), each])


def _ops(group: Group) -> list[str]:
    return [*(f"{op} (recomputed)" for op in group.recomputed), *group.ops]


def _saved(fused: Sequence[Group]) -> tuple[str, str]:
    time, traffic = sum(group.time.amount for group in fused), sum(group.traffic.amount for group in fused)
    return format_nanoseconds(time), format_bytes(traffic)


def _by_rule(fused: Sequence[Group]) -> Table:
    by_rule = defaultdict(list)
    for group in fused:
        by_rule[group.rule].append(group)
    rows = [
        (rule, f"{len(its):,}", f"{sum(len(group.ops) for group in its):,}", *_saved(its))
        for rule, its in by_rule.items()
    ]
    return Table(("rule", "groups", "ops", "time saved", "traffic saved"), rows)


def _largest(fused: Sequence[Group], measure: str) -> Figure:
    drawn, unit = fused[:_MOST_DRAWN], _UNITS[measure]
    savings: list[Saving] = [getattr(group, measure) for group in drawn]
    scale = Scale.of(unit, max(saving.before for saving in savings))
    hovers = [
        hover(
            group.name,
            f"{group.rule} on {group.device}",
            f"{format_amount(saving.before, unit)} unfused, {format_amount(saving.after, unit)} fused",
            *listed(_ops(group)),
        )
        for group, saving in zip(drawn, savings, strict=True)
    ]
    data = [
        bars("unfused", scale(saving.before for saving in savings), hovers, tint(GREEN, 0.25)),
        bars("fused", scale(saving.after for saving in savings), hovers, GREEN, width=0.4),
    ]
    heading = f"The {len(drawn)} groups that save most" if len(drawn) < len(fused) else ""
    return rows_figure(data, scale.axis(measure), [group.name for group in drawn], heading)
