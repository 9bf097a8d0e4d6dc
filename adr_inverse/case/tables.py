"""A table's cells by column, and its numbers as people write them."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import InputError
from .headers import Header

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "---", "–", "—")
_MAY_REPEAT = ("time", "date", "zone")  # several of these say the same in other ways
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+(?:{1}\d*)?"
_TWO_WAYS = r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}"  # as 1,234: a decimal mark or a thousands separator
_NO_NUMBER = "is not a finite number. Correct it, or remove the row."

type Text = pd.Series[str]


@dataclass(frozen=True)
class Table:
    """Cells as text, indexed by their row in the file. A column is named by its header or by its role.

    `rivals` lists the headers for each role, the best first. `titles` is the text above the header, and
    `unit` the one that it gives for the values. `owners` has the columns that describe others. Every
    column that is read is added to `used`.
    """

    origin: str
    cells: pd.DataFrame
    headers: dict[str, Header]
    rivals: dict[str, list[str]]
    separator: str = ""
    titles: str = ""
    unit: str = ""
    owners: dict[Header, list[Header]] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.cells)

    def __contains__(self, role: str) -> bool:
        return role in self.rivals

    def header(self, column: str | Header) -> Header:
        if isinstance(column, Header):
            return column
        first, *others = (self.headers[name] for name in self.rivals[column])
        if others and others[0].rank == first.rank and column not in _MAY_REPEAT:
            raise InputError(
                f"{self.origin}: both '{first.text}' and '{others[0].text}' could be the {column}. Keep one."
            )
        return first

    def companions(self, column: Header, kind: str) -> list[Header]:
        """The columns that describe this one in that way: its own, and then those that name no column."""
        found = [header for header in self.owners if header.describes == kind and header != column]
        general = sorted(
            (header for header in found if not self.owners[header]), key=lambda own: len(own.about)
        )
        return [header for header in found if column in self.owners[header]] + general

    @property
    def unused(self) -> list[Header]:
        return [header for name, header in self.headers.items() if name not in self.used]

    def refuse(self, position: int, problem: str) -> InputError:
        return InputError(f"{self.origin}, row {self.cells.index[position]}: {problem}")

    def require(self, good: Any, column: str | Header, problem: str) -> None:
        """Refuse the first row that is not `good`, quoting its cell."""
        if not np.all(good):
            position, name = int(np.argmin(good)), column if isinstance(column, str) else column.text
            raise self.refuse(position, f"{name} {self.text(column).iloc[position][:40]!r} {problem}")

    def text(self, column: str | Header) -> Text:
        self.used.add(name := self.header(column).text)
        return self.cells[name]

    def sample(self, header: Header) -> Text:
        """Some filled cells from all over a column, to see what kind it is."""
        text = self.cells[header.text]
        text = text[(text != "").to_numpy()]
        text = text.iloc[:: len(text) // 500 + 1]
        return text[~text.str.lower().isin(MISSING)]

    def names(self, column: str) -> Array:
        """A column of names, without the apostrophe that keeps a spreadsheet from running one."""
        index, distinct = pd.factorize(self.text(column))
        self.require((distinct != "")[index], column, "is empty. Name it, or remove the row.")
        return distinct.str.replace(r"^'(?=[=+\-@])", "", regex=True).to_numpy(dtype=str)[index]

    def take(self, keep: Any) -> "Table":
        return self if np.all(keep) else replace(self, cells=self.cells[np.asarray(keep)])

    def numbers(
        self,
        column: str | Header,
        optional: bool = False,
        text: "Text | None" = None,
        problem: str = _NO_NUMBER,
    ) -> Array:
        """A column of finite numbers, or the `text` that stands for it. Gaps are NaN if `optional`."""
        text = self.text(column) if text is None else text
        values = plain_numbers(text)
        if values is None or (self._has_commas and self._marks != ["."]):
            text = self._with_decimal_points(column, text)
            values = plain_numbers(text := text.mask(text.str.lower().isin(MISSING), ""))
        if values is None:  # some cell is no number, and this finds it
            values = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float, copy=True)
        empty = ~np.isfinite(values)
        empty[empty] = text[empty].str.lower().isin(MISSING)
        self.require(empty | np.isfinite(values), column, problem)
        self.require(~empty | optional, column, "is empty. Fill it in, or remove the row.")
        return values

    @cached_property
    def _has_commas(self) -> bool:
        return "," in "".join(self.cells.to_numpy().ravel())

    @cached_property
    def _marks(self) -> list[str]:
        return _decimal_marks(pd.Series(self.cells.to_numpy().ravel(), dtype=str))

    def _with_decimal_points(self, column: str | Header, text: Text) -> Text:
        text = text.str.normalize("NFKC").str.replace("−", "-")
        text = text.str.replace(r"(?<=\d)[\s'’](?=\d{3}\b)", "", regex=True)
        marks = _decimal_marks(text) or self._marks
        if len(marks) == 1:
            mark, other = marks[0], ",.".replace(marks[0], "")
            grouped = text.str.fullmatch(_GROUPED.format(re.escape(other), re.escape(mark)))
            text = text.mask(grouped, text.str.replace(other, "", regex=False))
        elif marks or text.str.contains(",", regex=False).any():
            # A semicolon between cells is itself a sign of decimal commas.
            unclear = text.str.fullmatch(_TWO_WAYS) & (
                bool(marks) or self.separator != ";" or "." in "".join(text)
            )
            remedy = "may have a decimal mark or a thousands separator. Use decimal points throughout."
            self.require(~unclear.to_numpy(dtype=bool), column, remedy)
        return text.str.replace(",", ".", regex=False)


def plain_numbers(text: Text) -> Array | None:
    """None unless every cell is empty, or a number as Python writes it."""
    cells = text.to_numpy(dtype=object)
    try:
        return np.where(cells == "", "nan", cells).astype(float)
    except ValueError:
        return None


def _decimal_marks(text: Text) -> list[str]:
    """The marks that some number needs as its decimal mark, since it can be read in no other way."""
    text = text.drop_duplicates()
    text = text[~text.str.fullmatch(_TWO_WAYS)]
    return [
        mark
        for mark, other in (",.", ".,")
        if text.str.fullmatch(rf"[+\-−]?[\d{other}]*\{mark}\d+(?:[eE][+-]?\d+)?").any()
    ]
