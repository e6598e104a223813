"""What a page is made of. All text here is plain: `document` escapes it, except inside a `Figure`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Figure(NamedTuple):
    """Plotly's JSON. Plotly reads markup in strings, so users' text must come through `charts.text`."""

    data: list[dict[str, Any]]
    layout: dict[str, Any]
    heading: str = ""


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: Sequence[int] = (0,)
    """The others hold numbers."""
    folded_as: str = ""
    """If given, the table is hidden behind these words until they are clicked."""


class Tile(NamedTuple):
    label: str
    value: str
    remark: str = ""


Part = Figure | Table | str


class Panel(NamedTuple):
    title: str
    caption: str
    parts: Sequence[Part]


@dataclass(frozen=True, kw_only=True)
class Page:
    command: str
    subject: str
    status: str = ""
    tiles: Sequence[Tile] = ()
    panels: Sequence[Panel] = ()
    footnotes: Sequence[str] = ()
