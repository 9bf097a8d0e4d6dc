"""Read a table as people save it: CSV with any usual separator, or xlsx, perhaps under a title."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import InputError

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

    def refuse(self, position: int, problem: str) -> InputError:
        return InputError(f"{self.origin}, row {self.cells.index[position]}: {problem}")

    def require(self, good: Array, column: str, problem: str) -> None:
        """Refuse the first row that is not `good`, quoting its cell."""
        if not np.all(good):
            position = int(np.argmin(good))
            raise self.refuse(position, f"{column} '{self.text(column).iloc[position]:.40}' {problem}")

    def text(self, column: str) -> "pd.Series[str]":
        return self.cells[self.columns.get(column, column)]

    def names(self, column: str) -> Array:
        """A column of names, without the apostrophe that keeps a spreadsheet from running one."""
        self.require((self.text(column) != "").to_numpy(), column, "is empty. Name it, or remove the row.")
        return self.text(column).str.replace(r"^'(?=[=+\-@])", "", regex=True).to_numpy(dtype=str)

    def take(self, keep: Array) -> "Table":
        return Table(self.origin, self.cells[keep], self.columns, self.separator)

    def numbers(self, column: str, optional: bool = False) -> Array:
        """A column of finite numbers. Empty cells are NaN if `optional`."""
        text = self.text(column)
        try:
            values = text.to_numpy(dtype=float)
            plain = self.separator != ";" and np.isfinite(values).all()
        except ValueError:
            plain = False
        if plain:
            return values
        empty = text.str.lower().isin(MISSING).to_numpy()
        values = pd.to_numeric(self._with_decimal_points(column), errors="coerce").to_numpy(
            dtype=float, copy=True
        )
        self.require(~empty | optional, column, "is empty. Fill it in, or remove the row.")
        self.require(
            empty | np.isfinite(values), column, "is not a finite number. Correct it, or remove the row."
        )
        return values

    def _with_decimal_points(self, column: str) -> "pd.Series[str]":
        text = (
            self.text(column).str.replace("−", "-").str.replace(r"(?<=\d)[\s'’](?=\d{3}\b)", "", regex=True)
        )
        thousands = {
            mark: text.str.fullmatch(_GROUPED.format(re.escape(mark), re.escape(other)))
            for mark, other in (",.", ".,")
        }
        every = pd.Series(self.cells.to_numpy().ravel(), dtype=str)
        for mark, other in (",.", ".,"):
            # `mark` is the decimal mark if some number in the table can be read in no other way.
            decimal = every.str.fullmatch(rf"[+\-−]?[\d{other}]*\{mark}\d+(?:[eE][+-]?\d+)?")
            certain = decimal & ~every.str.fullmatch(rf"[+\-−]?[1-9]\d{{0,2}}\{mark}\d{{3}}")
            if certain.any() and (text.str.contains(mark, regex=False).any() or thousands[other].any()):
                text = text.mask(thousands[other], text.str.replace(other, "", regex=False))
                return text.str.replace(",", ".", regex=False) if mark == "," else text
        if self.separator != ";":
            remedy = "may have a decimal comma or a thousands separator. Write it with a decimal point."
            self.require(~thousands[","].to_numpy(dtype=bool), column, remedy)
        return text.str.replace(",", ".", regex=False)


def read_table(source: Any, key: str, required: Sequence[str]) -> Table:
    """Read a file, data frame or dict of columns that has the `required` columns. `key` names it in the case."""
    if isinstance(source, Path):
        return _read_file(source, key, required)
    try:
        frame = (
            pd.DataFrame(source, columns=list(required))
            if isinstance(source, np.ndarray)
            else pd.DataFrame(source)
        )
    except ValueError as error:
        raise InputError(f"{key}: not a table with the columns {', '.join(required)}: {error}.") from None
    if frame.index.name or isinstance(frame.index, pd.DatetimeIndex):
        frame = frame.reset_index(names=frame.index.name or "time")
    rows = [
        [str(name) for name in frame.columns],
        *frame.astype(object).where(frame.notna(), "").map(str).to_numpy().tolist(),
    ]
    return _below_header(key, [(rows, "")], required, first_row=0)


def _read_file(path: Path, key: str, required: Sequence[str]) -> Table:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(
                f"{path}: a table may hold {LARGEST_FILE >> 20} MB at most. Thin or average its rows."
            )
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return _below_header(str(path), _sheets(path), required)
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
        head = "\n".join(text.split("\n", MOST_TITLE_ROWS)[:MOST_TITLE_ROWS])
        # The separator is the one under which the header appears.
        fits = [mark for mark in ",;\t| " if _header_row(_split(head, mark), required) is not None]
        mark = fits[0] if fits else max(",;\t", key=head.count)
        return _below_header(str(path), [(_split(text, mark), mark)], required)
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Check {key}, which is relative to the case file."
        ) from None
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as 'CSV UTF-8' or as xlsx.") from None
    except csv.Error as error:
        raise InputError(f"{path}: not a readable CSV file: {error}. Look for an unclosed quote.") from None


def _split(text: str, mark: str) -> list[list[str]]:
    return list(csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True))


def _sheets(path: Path) -> list[tuple[list[list[str]], str]]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > LARGEST_FILE:
                raise ValueError(f"it unpacks to more than {LARGEST_FILE >> 20} MB")
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl"
        )
    except Exception as error:  # a damaged workbook fails in many ways
        raise InputError(
            f"{path}: not a readable workbook ({error}). Save it again, as xlsx or CSV."
        ) from None
    return [(sheet.to_numpy().tolist(), "") for sheet in sheets.values()]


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
    named = [index for index, name in enumerate(header) if name]
    body = {}
    for number, row in enumerate(rows[top + 1 :], start=top + 1 + first_row):
        cells = [cell.strip() for cell in row]
        if not any(cells) or cells == header or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if any(cells[named[-1] + 1 :]):
            remedy = "Look for a decimal comma or a missing column name."
            raise InputError(f"{origin}, row {number}: more cells than the header has names. {remedy}")
        body[number] = [cells[index] if index < len(cells) else "" for index in named]
    if not body:
        raise InputError(f"{origin}: no rows below the header. Add some.")
    header = [header[index] for index in named]
    if twice := [name for name in header if list(map(fold, header)).count(fold(name)) > 1]:
        raise InputError(f"{origin}: the column '{twice[0]}' appears twice. Rename or remove one.")
    # A column under its own name wins over one under a synonym.
    ranked = sorted(header, key=lambda name: fold(name).startswith(_column_name(name)))
    columns = {_column_name(name): name for name in ranked}
    for name in (*required, "value", "sd"):
        rivals = [h for h in header if _column_name(h) == name and fold(h).startswith(name)]
        if len(rivals) > 1:
            raise InputError(f"{origin}: both '{rivals[0]}' and '{rivals[1]}' could be the {name}. Keep one.")
    return Table(
        origin, pd.DataFrame(list(body.values()), index=list(body), columns=header, dtype=str), columns, mark
    )
