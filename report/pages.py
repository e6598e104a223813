"""A result's own page, on the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from ..solver.display import Line, Page
from .terminal import line, table


def describe_page(page: Page) -> Iterator[RenderableType]:
    for part in page:
        yield line(*part) if isinstance(part, Line) else table(*part)
