"""Find a table among a sheet's titles, label rows and comments."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ..errors import InputError
from .headers import AMOUNT, Header, fold, owners, parse_header
from .sheets import Sheet
from .tables import MISSING, Table, Text

MOST_LABEL_ROWS = 3
_STAND_INS = {
    "time": ("date", "start", "end"),
    "x": ("longitude",),
    "vx": ("speed",),
    "x or time": ("x", "time", "date", "start", "end"),
}
_RDB_FORMAT = r"\d+[sdn]"  # the USGS's row of widths and types


def find_table(
    origin: str, sheets: list[Sheet], required: Sequence[str], names: Collection[str], ignore: Collection[str]
) -> Table:
    """The table that has the `required` roles. Columns may have the folded `names`, or be ones to
    `ignore`."""
    found = [(sheet, *own) for sheet in sheets if (own := _header_row(sheet, required, names))]
    wanted = ", ".join(required).replace("vx", "vx (or speed and direction)")
    if not found:
        raise InputError(f"{origin}: no header row has the columns {wanted}. Add or rename them.")
    found = [each for each in found if each[0].separator != " "] or found
    found = [each for each in found if each[2]] or found
    if len(found) > 1 and found[0][0].name:
        listed = ", ".join(f"'{sheet.name}'" for sheet, _, _ in found)
        raise InputError(f"{origin}: the sheets {listed} all have the columns {wanted}. Name one in `sheet`.")
    sheet, top, _ = found[0]
    cells = _body(origin, sheet, top)
    titles = "\n".join((sheet.separator or ",").join(row).strip(",;\t ") for row in sheet.top[:top])
    headers = {name: parse_header(name) for name in cells.columns}
    labels: list[Text] = []
    while len(labels) < min(MOST_LABEL_ROWS, len(cells)) and _holds_labels(
        cells.iloc[len(labels)], headers, required
    ):
        labels.append(cells.iloc[len(labels)])
    if len(labels) == len(cells):
        raise InputError(f"{origin}: no rows below the header. Add some.")
    units = _units_around(sheet, top, titles, labels)
    wide = not {"sensor", "value"} <= {header.role for header in headers.values()}
    for name, header in headers.items():
        header = replace(header, unit=("" if fold(name) in names else header.unit) or units.get(name, ""))
        ignored = any(map(header.names, ignore))
        if ignored or (wide and _is_named(header, names)):
            header = replace(header, describes=None, role=None if ignored else header.role)
        headers[name] = header
    unit = re.search(rf"(?im)^[#\s]*units?\W+({AMOUNT})\W*$", titles.replace("µ", "μ"))
    rivals = _roles(list(headers.values()), required, names if wide else ())
    cells, described = cells.iloc[len(labels) :], owners(list(headers.values()))
    return Table(origin, cells, headers, rivals, sheet.separator, titles, unit[1] if unit else "", described)


def _units_around(sheet: Sheet, top: int, titles: str, labels: list[Text]) -> dict[str, str]:
    """The columns' units, from the rows under the header or over it, or from a logger's or the USGS's
    titles."""
    found = dict(re.findall(r"(?m)^(.+)\nUNIT: *(.+)$", titles))
    for series, code, unit in re.findall(r"(?m)^#\s+(\d+)\s+(\d{5})\s.*?(\w+ per (?:cubic )?\w+)", titles):
        found[f"{series}_{code}"] = unit
    above = sheet.top[top - 1] if top and len(sheet.top[top - 1]) == len(sheet.top[top]) else []
    rows = [dict(zip(map(str.strip, sheet.top[top]), above, strict=False))]
    rows += [
        dict(zip(row.index, row, strict=True)) for row in labels if not row.str.fullmatch(_RDB_FORMAT).all()
    ]
    for at, row in enumerate(rows):
        for name, cell in row.items():
            # Only the first row under the header is sure to hold units.
            unit = cell.strip("#()[] ")
            if re.fullmatch(AMOUNT, fold(unit)) or (at == 1 and fold(unit) not in MISSING):
                found[name] = unit
    return found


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
    free = {header.role for header in headers if not _is_named(header, names)}
    needed = [role for role in required if not _has(role, free)]
    headers = [header for header in headers if header.role in needed or not _is_named(header, names)]
    rivals: dict[str, list[str]] = {}
    # Of two times, that in UTC is the safer.
    for header in sorted(headers, key=lambda header: (header.rank, "utc" not in fold(header.unit))):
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
    columns = [name or f"column {index + 1}" for index, name in enumerate(header[: named[-1] + 1])]
    counts = Counter(map(fold, columns))
    for index, name in enumerate(columns):
        if counts[fold(name)] > 1 and not (parse_header(name).describes and not parse_header(name).role):
            raise InputError(f"{origin}: the column '{name}' appears twice. Rename or remove one.")
        columns[index] += f".{index + 1}" * (counts[fold(name)] > 1)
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
    grid = np.array(list(body.values()), dtype=object).reshape(-1, width)
    kept = [index for index in range(width) if header[index] or grid[:, index].any()]
    return pd.DataFrame(
        grid[:, kept], index=list(body), columns=[columns[index] for index in kept], dtype=str
    )
