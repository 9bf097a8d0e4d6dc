"""Read a table as people save it: CSV with any usual separator, or xlsx, perhaps under a title."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import InputError, require_file

LARGEST_FILE = 256 << 20
MOST_TITLE_ROWS = 50
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "–", "—")
_SYNONYMS = {
    "time": ("t", "datetime", "date time", "date/time", "timestamp"),
    "sensor": ("name", "station", "sensor id", "sensor name", "id", "site"),
    "value": ("reading", "concentration"),
    "sd": ("sigma", "std", "stdev"),
}
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+(?:{1}\d*)?"
_TWO_WAYS = r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}"  # as 1,234: a decimal mark or a thousands separator
_LAST_LINE = "\0"


def fold(name: Any) -> str:
    """A name without the differences that typing and spreadsheets make."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def _column_name(header: str) -> str:
    bare = re.sub(r"\s*[(\[].*[)\]]$", "", fold(header)).lstrip("# ").replace("_", " ")
    return next((name for name, others in _SYNONYMS.items() if bare in others), bare)


@dataclass(frozen=True)
class Table:
    """Cells as text, indexed by their row in the file. `columns` maps plain names to the file's headers."""

    origin: str
    cells: pd.DataFrame
    columns: dict[str, str]
    separator: str = ""

    def unit(self, column: str) -> str:
        """What the column's header adds in brackets, if anything."""
        found = re.search(r"[(\[](.*)[)\]]$", fold(self.columns.get(column, column)))
        return found[1].strip() if found else ""

    def refuse(self, position: int, problem: str) -> InputError:
        return InputError(f"{self.origin}, row {self.cells.index[position]}: {problem}")

    def require(self, good: Array | np.bool_, column: str, problem: str) -> None:
        """Refuse the first row that is not `good`, quoting its cell."""
        if not np.all(good):
            position = int(np.argmin(good))
            raise self.refuse(position, f"{column} {self.text(column).iloc[position][:40]!r} {problem}")

    def text(self, column: str) -> "pd.Series[str]":
        return self.cells[self.columns.get(column, column)]

    def names(self, column: str) -> Array:
        """A column of names, without the apostrophe that keeps a spreadsheet from running one."""
        self.require((self.text(column) != "").to_numpy(), column, "is empty. Name it, or remove the row.")
        return self.text(column).str.replace(r"^'(?=[=+\-@])", "", regex=True).to_numpy(dtype=str)

    def take(self, keep: Any) -> "Table":
        return Table(self.origin, self.cells[keep], self.columns, self.separator)

    def numbers(self, column: str, optional: bool = False) -> Array:
        """A column of finite numbers. Empty cells are NaN if `optional`."""
        text = self.text(column)
        empty = text.str.lower().isin(MISSING).to_numpy()
        self.require(~empty | optional, column, "is empty. Fill it in, or remove the row.")
        values = None if self._has_commas else _parse(text.mask(empty, "nan"))
        if values is None:
            values = _parse(text := self._with_decimal_points(column).mask(empty, "nan"))
        if values is None:  # some cell is no number, and this finds it
            values = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float)
        self.require(
            empty | np.isfinite(values), column, "is not a finite number. Correct it, or remove the row."
        )
        return values

    @cached_property
    def _has_commas(self) -> bool:
        return "," in "".join(self.cells.to_numpy().ravel())

    @cached_property
    def _marks(self) -> list[str]:
        return _decimal_marks(pd.Series(self.cells.to_numpy().ravel(), dtype=str))

    def _with_decimal_points(self, column: str) -> "pd.Series[str]":
        text = self.text(column).str.normalize("NFKC").str.replace("−", "-")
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


def _parse(text: "pd.Series[str]") -> Array | None:
    try:
        return text.to_numpy(dtype=float)
    except ValueError:
        return None


def _decimal_marks(text: "pd.Series[str]") -> list[str]:
    """The marks that some number needs as its decimal mark, since it can be read in no other way."""
    text = text.drop_duplicates()
    text = text[~text.str.fullmatch(_TWO_WAYS)]
    return [
        mark
        for mark, other in (",.", ".,")
        if text.str.fullmatch(rf"[+\-−]?[\d{other}]*\{mark}\d+(?:[eE][+-]?\d+)?").any()
    ]


def read_table(source: Any, key: str, required: Sequence[str]) -> Table:
    """Read a file, data frame or dict that has the `required` columns. `key` names it in the case."""
    if isinstance(source, Path):
        return _read_file(source, key, required)
    try:
        frame = (
            pd.DataFrame(source, columns=list(required))
            if isinstance(source, np.ndarray)
            else pd.DataFrame(source)
        )
    except (ValueError, TypeError) as error:
        raise InputError(f"{key}: not a table with the columns {', '.join(required)}: {error}.") from None
    labels = [name or "time" for name in frame.index.names]
    if (any(frame.index.names) or isinstance(frame.index, pd.DatetimeIndex)) and not frame.columns.isin(
        labels
    ).any():
        frame = frame.reset_index(names=labels)
    rows = [
        [str(name) for name in frame.columns],
        *frame.astype(object).where(frame.notna(), "").map(str).to_numpy().tolist(),
    ]
    return _below_header(key, [(rows, "")], required, first_row=0)


def _read_file(path: Path, key: str, required: Sequence[str]) -> Table:
    try:
        require_file(
            path, LARGEST_FILE, f"{key}, which is relative to the case file", "Thin or average its rows."
        )
        if path.suffix.lower() in (".xls", ".ods", ".numbers"):
            raise InputError(f"{path}: this kind of workbook is not read. Save it as xlsx or CSV.")
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return _below_header(str(path), _sheets(path), required)
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
        head = "\n".join(text.split("\n", MOST_TITLE_ROWS)[:MOST_TITLE_ROWS])
        # The separator is the one under which the header appears.
        fits = [mark for mark in ",;\t| " if _header_row(_split(head, mark), required) is not None]
        mark = fits[0] if fits else max(",;\t", key=head.count)
        *rows, last = _split(f"{text}\n{_LAST_LINE}", mark)
        if last != [_LAST_LINE]:  # the open quote has swallowed every later row
            raise InputError(f"{path}, row {len(rows) + 1}: a quote is never closed. Close it, or remove it.")
        return _below_header(str(path), [(rows, mark)], required)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Make it readable, or change {key}.") from None
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as 'CSV UTF-8' or as xlsx.") from None
    except csv.Error as error:
        raise InputError(f"{path}: not a readable CSV file: {error}. Look for an unclosed quote.") from None


def _split(text: str, mark: str) -> list[list[str]]:
    return list(csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True))


def _sheets(path: Path) -> list[tuple[list[list[str]], str]]:
    """Through openpyxl itself, since pandas turns a cell such as #DIV/0! into a gap."""
    import openpyxl

    sheets = []
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > LARGEST_FILE:
                raise ValueError(f"it unpacks to more than {LARGEST_FILE >> 20} MB")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs record a wrong size
                rows = [["" if cell is None else str(cell) for cell in row] for row in sheet.values]
                sheets.append((rows, ""))
    except Exception as error:  # a damaged workbook fails in many ways
        raise InputError(
            f"{path}: not a readable workbook ({error}). Save it again, as xlsx or CSV."
        ) from None
    return sheets


def _header_row(rows: list[list[str]], required: Sequence[str]) -> int | None:
    for index, row in enumerate(rows[:MOST_TITLE_ROWS]):
        names = {_column_name(cell) for cell in row if cell.strip()}
        if "date" in names:
            names.add("time")
        if len(names) > 1 and names >= set(required):
            return index
    return None


def _below_header(
    origin: str, sheets: list[tuple[list[list[str]], str]], required: Sequence[str], first_row: int = 1
) -> Table:
    found = [(rows, mark, top) for rows, mark in sheets if (top := _header_row(rows, required)) is not None]
    if not found:
        raise InputError(
            f"{origin}: no header row has the columns {', '.join(required)}. Add or rename them."
        )
    if len(found) > 1:
        raise InputError(f"{origin}: several sheets have the columns {', '.join(required)}. Keep one.")
    rows, mark, top = found[0]
    header = [cell.strip() for cell in rows[top]]
    if mark == " " and header[0] == "#":  # as NumPy writes it
        del header[0]
    named = [index for index, name in enumerate(header) if name]
    body = {}
    for number, row in enumerate(rows[top + 1 :], start=top + 1 + first_row):
        cells = [cell.strip() for cell in row]
        if not any(cells) or cells == header:
            continue
        if (cells[0].startswith("#") and not any(cells[1:])) or (mark, cells[0]) == (" ", "#"):
            continue
        if mark == " " and sum(map(bool, cells)) < len(named):  # which cell is missing cannot be told
            remedy = "Write NA in gaps, or separate the cells with commas."
            raise InputError(f"{origin}, row {number}: fewer cells than the header has names. {remedy}")
        if any(cells[named[-1] + 1 :]):
            remedy = "Look for a decimal comma or a missing column name."
            raise InputError(f"{origin}, row {number}: more cells than the header has names. {remedy}")
        body[number] = [cells[index] if index < len(cells) else "" for index in named]
    if not body:
        raise InputError(f"{origin}: no rows below the header. Add some.")
    header = [header[index] for index in named]
    counts = Counter(map(fold, header))
    if twice := [name for name in header if counts[fold(name)] > 1]:
        raise InputError(f"{origin}: the column '{twice[0]}' appears twice. Rename or remove one.")
    # A column under its own name wins over one under a synonym.
    ranked = sorted(header, key=lambda name: (fold(name).startswith(_column_name(name)), len(name) > 1))
    columns = {_column_name(name): name for name in ranked}
    for name in (*required, "value", "sd", "y", "z", "vy", "vz", "window"):
        rivals = [h for h in header if _column_name(h) == name]
        rivals = [h for h in rivals if fold(h).startswith(name)] or rivals * (
            name in ("value", "sd", "sensor")
        )
        if len(rivals) > 1:
            raise InputError(f"{origin}: both '{rivals[0]}' and '{rivals[1]}' could be the {name}. Keep one.")
    return Table(
        origin, pd.DataFrame(list(body.values()), index=list(body), columns=header, dtype=str), columns, mark
    )
