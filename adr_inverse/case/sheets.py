"""A file, a workbook or a data frame as rows of text."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, require_file

LARGEST_FILE = 256 << 20
MOST_TITLE_ROWS = 500
SEPARATORS = ",;\t| "
_LAST_LINE = "\0"


@dataclass(frozen=True)
class Sheet:
    """One way to read a source: a worksheet, or text under one `separator`. `top` holds its first rows."""

    name: str
    top: list[list[str]]
    content: Any
    separator: str = ""
    first_row: int = 1

    def rows(self, origin: str) -> list[list[str]]:
        if not self.separator:
            return self.content
        *rows, last = _split(f"{self.content}\n{_LAST_LINE}", self.separator, origin)
        if last != [_LAST_LINE]:  # the open quote has swallowed every later row
            raise InputError(
                f"{origin}, row {len(rows) + 1}: a quote is never closed. Close it, or remove it."
            )
        return rows


def read_text(path: Path) -> str:
    from bs4.dammit import UnicodeDammit

    # Latin-1 has the five bytes that Windows-1252 lacks, so no character is ever lost.
    found = UnicodeDammit(path.read_bytes() or b"\n", user_encodings=["utf-8", "windows-1252", "latin-1"])
    if "\0" in (text := found.unicode_markup or ""):
        raise InputError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return text


def sheets_of_file(path: Path, key: str) -> list[Sheet]:
    try:
        require_file(
            path, LARGEST_FILE, f"{key}, which is relative to the case file", "Thin or average its rows."
        )
        if path.suffix.lower() in (".xls", ".ods", ".numbers"):
            raise InputError(f"{path}: this kind of workbook is not read. Save it as xlsx or CSV.")
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return list(_worksheets(path))
        text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Make it readable, or change {key}.") from None
    head = "\n".join(text.split("\n", MOST_TITLE_ROWS)[:MOST_TITLE_ROWS])
    return [Sheet("", _split(head, mark, str(path)), text, mark) for mark in SEPARATORS]


def _split(text: str, mark: str, origin: str) -> list[list[str]]:
    try:
        return list(csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{origin}: not a readable CSV file: {error}. Look for an unclosed quote.") from None


def _worksheets(path: Path) -> Iterator[Sheet]:
    """Through openpyxl itself, since pandas turns a cell such as #DIV/0! into a gap."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > LARGEST_FILE:
                raise ValueError(f"it unpacks to more than {LARGEST_FILE >> 20} MB")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs record a wrong size
                rows = [["" if cell is None else str(cell) for cell in row] for row in sheet.values]
                yield Sheet(sheet.title, rows[:MOST_TITLE_ROWS], rows)
    except Exception as error:  # a damaged workbook fails in many ways
        raise InputError(
            f"{path}: not a readable workbook ({error}). Save it again, as xlsx or CSV."
        ) from None


def sheet_of_frame(source: Any, key: str, columns: list[str]) -> Sheet:
    """From a data frame, a dict of columns, or an array that has these `columns`."""
    try:
        frame = (
            pd.DataFrame(source, columns=columns) if isinstance(source, np.ndarray) else pd.DataFrame(source)
        )
    except (ValueError, TypeError) as error:
        raise InputError(f"{key}: not a table with the columns {', '.join(columns)}: {error}.") from None
    labels = [name or "time" for name in frame.index.names]
    labelled = any(frame.index.names) or isinstance(frame.index, pd.DatetimeIndex)
    if labelled and not frame.columns.isin(labels).any():
        frame = frame.reset_index(names=labels)
    header = [str(name) for name in frame.columns]
    cells = frame.astype(object).where(frame.notna(), "").map(str).to_numpy().tolist()
    return Sheet("", [header], [header, *cells], first_row=0)
