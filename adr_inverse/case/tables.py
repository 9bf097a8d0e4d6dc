"""A table as people save it: its header among titles, its columns' roles, and its numbers."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import InputError
from .headers import Header, fold, parse_header
from .sheets import Sheet

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "---", "–", "—")
MOST_LABEL_ROWS = 3
_STAND_INS = {"time": ("date", "start", "end"), "x": ("longitude",), "vx": ("speed",)}
_MAY_REPEAT = ("time", "date", "zone")  # synonyms of these say the same in other ways
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+(?:{1}\d*)?"
_TWO_WAYS = r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}"  # as 1,234: a decimal mark or a thousands separator
_RDB_FORMAT = r"\d+[sdn]"  # the USGS's row of widths and types

type Text = pd.Series[str]


@dataclass(frozen=True)
class Table:
    """Cells as text, indexed by their row in the file. A column is named by its header or by its role.

    `rivals` lists the headers for each role, the best first. `titles` is the text above the header. Every
    column that is read is added to `used`.
    """

    origin: str
    cells: pd.DataFrame
    headers: dict[str, Header]
    rivals: dict[str, list[str]]
    separator: str = ""
    titles: str = ""
    used: set[str] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.cells)

    def __contains__(self, role: str) -> bool:
        return role in self.rivals

    def header(self, column: str | Header) -> Header:
        if isinstance(column, Header):
            return column
        first, *others = (self.headers[name] for name in self.rivals[column])
        if others and (others[0].exact or not (first.exact or column in _MAY_REPEAT)):
            raise InputError(
                f"{self.origin}: both '{first.text}' and '{others[0].text}' could be the {column}. Keep one."
            )
        return first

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

    def numbers(self, column: str | Header, optional: bool = False, text: "Text | None" = None) -> Array:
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
        self.require(
            empty | np.isfinite(values), column, "is not a finite number. Correct it, or remove the row."
        )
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


def find_table(
    origin: str, sheets: list[Sheet], required: Sequence[str], names: Collection[str], ignore: Collection[str]
) -> Table:
    """The table that has the `required` roles. Columns may have the folded `names`, or be ones to
    `ignore`."""
    found = [(sheet, *own) for sheet in sheets if (own := _header_row(sheet, required, names))]
    if not found:
        raise InputError(
            f"{origin}: no header row has the columns {', '.join(required)}. Add or rename them."
        )
    found = [each for each in found if each[2]] or found
    if len(found) > 1 and found[0][0].name:
        listed = ", ".join(f"'{sheet.name}'" for sheet, _, _ in found)
        raise InputError(
            f"{origin}: the sheets {listed} all have the columns {', '.join(required)}. Name one in `sheet`."
        )
    sheet, top, _ = found[0]
    cells = _body(origin, sheet, top)
    titles = "\n".join((sheet.separator or ",").join(row).strip(",;\t ") for row in sheet.top[:top])
    headers = {name: parse_header(name) for name in cells.columns}
    # Some loggers give the units under the columns' names in the title.
    units = dict(re.findall(r"(?m)^(.+)\nUNIT: *(.+)$", titles))
    for _ in range(MOST_LABEL_ROWS):
        if not (len(cells) and _holds_labels(cells.iloc[0], headers, required)):
            break
        if not cells.iloc[0].str.fullmatch(_RDB_FORMAT).all():
            units = {name: unit.strip("#()[] ") for name, unit in cells.iloc[0].items()} | units
        cells = cells.iloc[1:]
    if not len(cells):
        raise InputError(f"{origin}: no rows below the header. Add some.")
    for name, header in headers.items():
        unit = "" if fold(name) in names else header.unit
        unit = unit or ("" if fold(units.get(name, "")) in MISSING else units[name])
        headers[name] = replace(
            header, unit=unit, role=None if any(map(header.names, ignore)) else header.role
        )
    return Table(
        origin, cells, headers, _roles(list(headers.values()), required, names), sheet.separator, titles
    )


def _has(role: str, roles: Collection[str | None]) -> bool:
    return any(each in roles for each in (role, *_STAND_INS.get(role, ())))


def _header_row(sheet: Sheet, required: Sequence[str], names: Collection[str]) -> tuple[int, bool] | None:
    """The first row that has the required roles and values to go with them, or else the widest that has those
    roles; and which of the two it is."""
    widest = None
    for index, row in enumerate(sheet.top):
        headers = [
            parse_header(cell.strip()) for cell in row if re.search(r"[^\W\d]", cell) or fold(cell) in names
        ]
        roles, width = {header.role for header in headers}, sum(bool(cell.strip()) for cell in row)
        if width > 1 and all(_has(role, roles) for role in required):
            if len(required) > 1 or "value" in roles or any(_is_named(header, names) for header in headers):
                return index, True
            widest = (width, index) if widest is None or width > widest[0] else widest
    return widest and (widest[1], False)


def _is_named(header: Header, names: Collection[str]) -> bool:
    return fold(header.text) in names or header.stem in names


def _roles(headers: list[Header], required: Sequence[str], names: Collection[str]) -> dict[str, list[str]]:
    """In a table with a column for each sensor, a sensor's name wins over a role that the table can spare."""
    if not {"sensor", "value"} <= {header.role for header in headers}:
        free = {header.role for header in headers if not _is_named(header, names)}
        needed = [role for role in required if not _has(role, free)]
        headers = [header for header in headers if header.role in needed or not _is_named(header, names)]
    rivals: dict[str, list[str]] = {}
    for header in sorted(headers, key=lambda header: (not header.exact, len(header.words) == 1)):
        if header.role:
            rivals.setdefault(header.role, []).append(header.text)
    return rivals


def _holds_labels(row: Text, headers: dict[str, Header], required: Sequence[str]) -> bool:
    """Whether a row under the header gives units or formats. Its numeric columns then hold no numbers."""
    numeric = [name for name, header in headers.items() if header.role not in ("sensor", "zone")]
    dated = [name for name in numeric if _has(required[-1], [headers[name].role])]
    numbers = row[numeric].str.match(r"[<≤+\-−.,\s]*\d(?!/[a-z])") | row[numeric].str.contains(r"\d\d\D+\d\d")
    return bool(row.str.fullmatch(_RDB_FORMAT).all() and len(row) > 2) or not (
        numbers.any() or row[dated].str.contains(r"\d{4}").any()
    )


def _body(origin: str, sheet: Sheet, top: int) -> pd.DataFrame:
    """The rows below the header, without empty ones, comments and repeats of the header."""
    rows, spaced = sheet.rows(origin), sheet.separator == " "
    header = [cell.strip() for cell in rows[top]]
    if spaced and header[0] == "#":  # as NumPy writes it
        del header[0]
    named = [index for index, name in enumerate(header) if name]
    counts = Counter(fold(header[index]) for index in named)
    if twice := [name for name in header if name and counts[fold(name)] > 1]:
        raise InputError(f"{origin}: the column '{twice[0]}' appears twice. Rename or remove one.")
    body, width = {}, named[-1] + 1
    for number, row in enumerate(rows[top + 1 :], start=top + 1 + sheet.first_row):
        cells = list(map(str.strip, row))
        if not any(cells) or cells == header:
            continue
        if cells[0].startswith("#") and (not any(cells[1:]) or (spaced and cells[0] == "#")):
            continue
        if spaced and sum(map(bool, cells)) < len(named):  # which cell is missing cannot be told
            remedy = "Write NA in gaps, or separate the cells with commas."
            raise InputError(f"{origin}, row {number}: fewer cells than the header has names. {remedy}")
        if len(cells) != width:
            if any(cells[width:]):
                remedy = "Look for a decimal comma or a missing column name."
                raise InputError(f"{origin}, row {number}: more cells than the header has names. {remedy}")
            cells = (cells + [""] * width)[:width]
        body[number] = cells
    grid = np.array(list(body.values()), dtype=object).reshape(-1, width)[:, named]
    return pd.DataFrame(grid, index=list(body), columns=[header[index] for index in named], dtype=str)
