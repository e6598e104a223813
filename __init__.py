"""Fuse, place, schedule and allocate tensor graphs, with a lower bound on every answer.

Only the names in `__all__` are public. They are imported on first use, which keeps the command line quick to start.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api.analyzing import Analysis, analyze
    from .api.building import Builder
    from .api.comparing import compare
    from .api.device_maps import device_map
    from .api.executorch import executorch_planner
    from .api.frontiers import frontier
    from .api.reordering import reorder
    from .api.solving import allocate, fuse, place, plan, schedule
    from .api.verifying import verify
    from .formats.load import load, loads
    from .formats.save import dumps, save
    from .graph.errors import OptsolveError
    from .model import Model
    from .report.frontier import Frontier
    from .solver.comparison import Comparison
    from .solver.result import Result
    from .solver.verification import Verification

__all__ = [
    "Analysis",
    "Builder",
    "Comparison",
    "Frontier",
    "Model",
    "OptsolveError",
    "Result",
    "Verification",
    "allocate",
    "analyze",
    "compare",
    "device_map",
    "dumps",
    "executorch_planner",
    "frontier",
    "fuse",
    "load",
    "loads",
    "place",
    "plan",
    "reorder",
    "save",
    "schedule",
    "verify",
]

_HOMES = {
    **dict.fromkeys(("allocate", "fuse", "place", "plan", "schedule"), "api.solving"),
    **dict.fromkeys(("load", "loads"), "formats.load"),
    **dict.fromkeys(("dumps", "save"), "formats.save"),
    **dict.fromkeys(("Analysis", "analyze"), "api.analyzing"),
    "compare": "api.comparing",
    "device_map": "api.device_maps",
    "executorch_planner": "api.executorch",
    "frontier": "api.frontiers",
    "reorder": "api.reordering",
    "verify": "api.verifying",
    "Builder": "api.building",
    "Comparison": "solver.comparison",
    "Frontier": "report.frontier",
    "Model": "model",
    "OptsolveError": "graph.errors",
    "Result": "solver.result",
    "Verification": "solver.verification",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # Else type checkers would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
