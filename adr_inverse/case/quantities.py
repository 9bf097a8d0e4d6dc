"""Columns as numbers in the case's units, with all that their cells and their neighbours say of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import InputError
from . import units
from .headers import Header, fold
from .qualifiers import BELOW, DROP, NOT_DETECTED, fill_codes, meanings, require_known
from .reader import Reader, listed
from .tables import MISSING, Table, Text, plain_numbers

NUMBER = r"[+\-−]?\s*[.,]?\d(?:[\d.,'’]|\s(?=\d{3}\b))*(?:[eE][+-]?\d+)?"
_REFERENCE = {"length": "m", "time": "s", "speed": "m/s"}
_NO_NUMBER = "is not a finite number. Correct it, or list it in readings.missing if it marks a gap."


@dataclass(frozen=True)
class Measures:
    """Each is (rows, columns). `values` are NaN in gaps, and the limit where a reading is `below` one. They
    were multiplied by `factors`."""

    values: Array
    below: Array
    factors: Array


def holds_numbers(table: Table, header: Header) -> bool:
    """Whether a column could be one of readings."""
    pattern = rf"[<≤>]?=?\s*{NUMBER}(?:\s*[^\W\d].*)?|{NOT_DETECTED}"
    return bool(table.sample(header).str.fullmatch(pattern, case=False).any())


def numbers(
    reader: Reader, table: Table, columns: Sequence[str | Header], kind: str, optional: bool = False
) -> Array:
    """Places, times and lengths of time: (rows, columns)."""
    headers = [table.header(column) for column in columns]
    texts, named = zip(*(_split_units(table, own, table.text(own), kind) for own in headers), strict=True)
    values = np.column_stack(
        [table.numbers(own, optional, text) for own, text in zip(headers, texts, strict=True)]
    )
    return values * np.nan_to_num(_factors(reader, table, headers, named, ~np.isnan(values), kind), nan=1.0)


def measures(
    reader: Reader, table: Table, columns: Sequence[str | Header], kind: str | None, lowest_code: float = 999
) -> Measures:
    """Measured values, which may have gaps, fill codes and qualifiers. A positive fill code is at least
    `lowest_code`. A `kind` of None is not converted."""
    headers = [table.header(column) for column in columns]
    parts = [
        _measure(reader, table, own, len(headers) > 1 and kind != "speed", kind or "", lowest_code)
        for own in headers
    ]
    *arrays, named = zip(*parts, strict=True)
    values, below, marked = map(np.column_stack, arrays)
    factors = (
        _factors(reader, table, headers, named, ~np.isnan(values), kind, below)
        if kind
        else np.ones(values.shape)
    )
    if kind == "concentration" and reader.case.units and np.isnan(factors).all():
        reader.note(
            table, f"it names no unit, so its values are taken to be in {reader.case.units.labels[kind]}."
        )
    # A non-detect that names no unit has that of its column's other readings.
    usual = np.where(np.fmin.reduce(factors) == np.fmax.reduce(factors), np.fmax.reduce(factors), 1.0)
    factors = np.where(np.isnan(factors), usual, factors)
    values *= factors
    for at, header in enumerate(headers):
        if (open_ := below[:, at] & ~marked[:, at]).any():
            for limits in [own for own in table.companions(header, "limit") if holds_numbers(table, own)][:1]:
                limit = in_units_of(reader, table.take(open_), limits, factors[open_, at])
                values[open_, at] = np.fmax(values[open_, at], limit)
            values[open_ & np.isnan(values[:, at]), at] = reader.case.readings.detection_limit or 0.0
        remedy = "names no limit. Set readings.detection_limit, or write the limit, as in <0.5."
        table.require(~below[:, at] | (values[:, at] > 0), header, remedy)
    return Measures(values, below, factors)


def in_units_of(reader: Reader, table: Table, header: Header, factors: Array) -> Array:
    """A column of limits or sds. Where it names no unit, it takes the `factors` of its readings."""
    text, named = _split_units(table, header, table.text(header), "concentration")
    values = table.numbers(header, True, text)
    values[fill_codes(values, None, np.inf)] = np.nan
    own = _factors(reader, table, [header], [named], ~np.isnan(values)[:, None], "concentration")[:, 0]
    return values * np.where(np.isnan(own), factors, own)


def _measure(
    reader: Reader, table: Table, header: Header, shared: bool, kind: str, lowest_code: float
) -> tuple[Array, Array, Array, "Text | None"]:
    """A column's numbers; which are non-detects, and which of those have their limit in the cell; and the
    units that its rows name."""
    text, missing = table.text(header), reader.case.readings.missing
    meaning, flags = meanings(reader, table, header, shared)
    if missing or (meaning == DROP).any():
        text = text.mask((meaning == DROP) | text.map(fold).isin([fold(code) for code in missing or ()]), "")
    marked = np.zeros(len(text), dtype=bool)
    if plain_numbers(text) is None:
        marked = text.str.contains(r"^[<≤][=\s]*[.,]?\d|\d\s*UJ?$").to_numpy()
        worded = text.str.fullmatch(NOT_DETECTED, case=False).to_numpy()
        text = text.mask(worded, "").str.replace(r"^[<≤][=\s]*|(?<=\d)\s*(?:UJ?|J)$", "", regex=True)
        meaning = np.maximum(meaning, BELOW * (marked | worded))
    text, named = _split_units(table, header, text, kind)
    values, below = table.numbers(header, True, text, _NO_NUMBER), meaning == BELOW
    if (codes := fill_codes(values, missing, lowest_code) & ~(below & (values > 0))).any():
        shown = listed(np.unique(values[codes]), "{:.10g}")
        reader.warn(table, f"fill codes ({shown}) in '{header.text}' are taken as gaps: {codes.sum():,}.")
    values[codes | (below & (values == 0))] = np.nan
    if dropped := int(np.sum(meaning == DROP)):
        reader.warn(
            table, f"values of '{header.text}' that are flagged as bad are taken as gaps: {dropped:,}."
        )
    require_known(reader, table, flags, ~np.isnan(values))
    return values, below, marked, named


def unit_column(table: Table, header: Header, kind: str) -> "Text | None":
    """The column that gives this one's units: its own, or else a general one that suits its `kind`."""
    for own in table.companions(header, "unit") if kind else ():
        general = header not in table.owners[own]
        if general and (header.describes or (own.about in _REFERENCE and own.about != kind)):
            continue
        if general and kind in ("length", "time"):
            labels = table.sample(own).unique()
            if own.about not in ("", kind, "coordinate", "xy") or not all(
                _fits(label, header, kind) for label in labels
            ):
                continue
        return table.text(own)
    return None


def _split_units(table: Table, header: Header, text: Text, kind: str) -> tuple[Text, "Text | None"]:
    """The cells without the units that they name, and each row's unit if a cell or a column gives it."""
    named = unit_column(table, header, kind)
    if plain_numbers(text) is None:
        parts = text.str.extract(rf"^({NUMBER})\s*([^\W\d].*)$")
        fits = parts[1].isin([unit for unit in parts[1].dropna().unique() if _fits(unit, header, kind)])
        if fits.any():
            text, named = text.mask(fits, parts[0]), parts[1].where(fits, "" if named is None else named)
    return text, named


def _fits(unit: str, header: Header, kind: str) -> bool:
    """Whether what follows a number is its unit, and not a slip of the finger."""
    if unit == header.unit or kind not in _REFERENCE:
        return unit == header.unit or bool(re.search(r"(?i)/|-\d|^pp[mb]", unit) and units.is_unit(unit))
    return bool(units.factor(unit, _REFERENCE[kind]))


def _factors(
    reader: Reader,
    table: Table,
    headers: list[Header],
    named: Sequence["Text | None"],
    filled: Array,
    kind: str,
    below: Array | bool = False,
) -> Array:
    """Each cell's factor to the case's unit, or NaN where none is named. A row's unit wins over its
    header's."""
    found: dict[str, Header] = {}
    columns = []
    for header, own, used in zip(headers, named, (filled | below).T, strict=True):
        usual = header.unit if units.may_be_unit(header.unit) else table.unit * (kind == "concentration")
        index, labels = (np.zeros(len(used), dtype=int), [""]) if own is None else pd.factorize(own)
        distinct = [usual if label.lower() in MISSING else label for label in labels]
        found |= {distinct[at]: header for at in np.unique(index[used]) if distinct[at]}
        columns.append((index, distinct))
    if len(bases := {fold(unit).partition(" as ")[2] for unit in found} - {""}) > 1:
        raise InputError(
            f"{table.origin}: has readings as {listed(sorted(bases))}. Keep one, with readings.where."
        )
    factors, result = reader.factors(table, kind, found), np.ones(filled.shape)
    for at, (index, distinct) in enumerate(columns):
        result[:, at] = np.array([factors.get(unit, np.nan) for unit in distinct])[index]
    for at, header in (
        enumerate(headers) if (np.abs(result - 1) > 0).any() and not headers[0].describes else ()
    ):
        table.require(
            ~(np.isnan(result[:, at]) & filled[:, at]), header, "has no unit, though others have. Add it."
        )
    return result
