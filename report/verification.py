"""What `verify` checked, and what it could not."""

from collections.abc import Iterator

from rich.console import RenderableType

from ..graph.units import format_amount
from ..solver.verification import Verification, headline
from .terminal import line


def describe_verification(verdict: Verification, claimed_bound: object) -> Iterator[RenderableType]:
    yield line(headline(verdict), "bold green" if verdict else "bold red")
    if not verdict:
        return
    if verdict.bound is None:
        yield line("Its bound was not checked: that would take a search.")
    else:
        rest = "" if verdict.bound == claimed_bound else " The answer claims more, which only a search could check."
        yield line(f"A bound of {format_amount(verdict.bound, verdict.unit)} was recomputed and holds.{rest}")
