"""Rows of named columns, for spreadsheets and pandas."""

import csv
import io
import json
import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from .display import Displayed, as_markdown

if TYPE_CHECKING:
    from pandas import DataFrame

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


class Tabular(Displayed):
    """A result with many rows. A prompt shows its whole page."""

    _COLUMNS: ClassVar[Mapping[str, str]]
    """The pandas type of each. `Int64` keeps amounts exact beside missing ones."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def _records(self) -> Iterable[Mapping[str, Any]]:
        """Each has at least the columns."""

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1)

    def to_csv(self) -> str:
        """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(self._COLUMNS)
        for row in self._cells():
            writer.writerow(f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row)
        return text.getvalue()

    def to_markdown(self) -> str:
        return as_markdown(self._page())

    def to_dataframe(self) -> "DataFrame":
        from pandas import DataFrame

        return DataFrame(self._cells(), columns=list(self._COLUMNS), dtype=object).astype(dict(self._COLUMNS))

    def __repr__(self) -> str:
        return str(self)

    def _cells(self) -> list[list[Any]]:
        return [[record[column] for column in self._COLUMNS] for record in self._records()]
