"""Methods side by side, on the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from ..solver.comparison.comparison import Comparison
from ..solver.comparison.page import comparison_page, verdict
from .terminal import describe_page


def describe_comparison(comparison: Comparison) -> Iterator[RenderableType]:
    return describe_page(comparison_page(comparison.to_dict()))


def describe_failures(comparison: Comparison) -> Iterator[RenderableType]:
    return describe_page(verdict(comparison.to_dict()) if comparison.failures else ())
