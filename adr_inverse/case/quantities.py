"""Columns as numbers in the case's units, with all that their cells and their neighbours say of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..arrays import Array
from . import units
from .headers import Header, fold
from .reader import Reader, listed
from .tables import MISSING, Table, Text, plain_numbers

NOT_DETECTED = (
    r"n[./ ]?d\.?|no[nt][ -]?detect(?:ed)?|b\.?d\.?l\.?"
    r"|(?:<|below) ?(?:lo[dqr]|m?dl|rl|(?:detec|repor|quanti).*)"
)
NUMBER = r"[+\-−]?\s*[.,]?\d(?:[\d.,'’]|\s(?=\d{3}\b))*(?:[eE][+-]?\d+)?"
FILL_CODES = (-99, -888, -999, -6999, -7999, -8888, -9999, -32767, -32768, -99999, -999999)
FILL_CODES_ABOVE = (999, 6999, 7999, 9999, 32767, 65535, 99999, 999999)
HUGE = 9.9e29
KEEP, BELOW, DROP, ABOVE, UNKNOWN = range(5)
_CODES = {
    KEEP: r"=?|[aejp]|ok|good|valid|pass(?:ed)?|approved|provisional|accepted|estimated|detect(?:ed)?|final",
    BELOW: rf"<=?|≤|lt|uj?|{NOT_DETECTED}",
    DROP: r"r|rej(?:ect(?:ed)?)?|bad|invalid|fail(?:ed)?|error|fault|void|missing",
    ABOVE: r">=?|≥|gt",
}
_YES, _NO = r"y(?:es)?|t(?:rue)?|1(?:\.0)?", r"no?|f(?:alse)?|0(?:\.0)?"
_COMPANIONS = {
    "unit": r"units?|uom",
    "limit": r"(?:detection|reporting|quanti\w+) (?:quanti\w+ )?limit(?: measure measure value)?|m?dl|rl"
    r"|lo[dqr]",
    "censored": r"(?:is )?(?:censored|non ?detect|nd|bdl)(?: flag)?",
    "detected": r"(?:is )?detect(?:ed)?(?: flag| yn)?",
    "flag": r"flags?|qual(?:ifiers?|ity)?|qa|qc|qaqc|status|validity|valid|sign|operator|(?:remark )?cd"
    r"|condition text",
    "sd": r"sd|sigma|std|stdev|uncertainty",
}
_REFERENCE = {"length": "m", "time": "s", "speed": "m/s"}


@dataclass(frozen=True)
class Measures:
    """Each is (rows, columns). `values` are NaN in gaps, and the limit where a reading is `below` one. They
    were multiplied by `factors`."""

    values: Array
    below: Array
    factors: Array


def holds_numbers(table: Table, header: Header, fractions: bool = False) -> bool:
    """Whether a column could be one of readings. With `fractions`, codes in whole numbers do not count."""
    pattern = (
        r"[<≤]?\s*-?\d*[.,]\d+" if fractions else rf"[<≤>]?=?\s*{NUMBER}(?:\s*[^\W\d].*)?|{NOT_DETECTED}"
    )
    return bool(table.sample(header).str.fullmatch(pattern, case=False).any())


def companion_role(header: Header) -> tuple[str, str] | None:
    """For a column that describes another: how, and the words that name the other."""
    for role, pattern in _COMPANIONS.items():
        if found := re.fullmatch(rf"(?:(.*?) )??(?:{pattern})(?: code)?|(?:{pattern}) (.*)", header.words):
            return role, found[1] or found[2] or ""
    return None


def companions(table: Table, column: Header, role: str, kind: str = "") -> list[Header]:
    """The columns in that `role` for this one: its own first, then those that name no other column."""
    own, general, others = [], [], {header.words for header in table.headers.values()}
    for header in table.headers.values():
        found = companion_role(header)
        if found and found[0] == role and header != column and header.role in (None, "sd"):
            if found[1] in (column.words, kind or column.words):
                own.append(header)
            elif kind != "time" and not (
                found[1] in others or found[1] in ("time", "length", "agency", "parm")
            ):
                general.append(header)
    # A column that names something else, as "depth unit" does, gives way to a plain one.
    return own + sorted(general, key=lambda header: not re.match(r"units?$|result|value", header.words))


def numbers(
    reader: Reader, table: Table, columns: Sequence[str | Header], kind: str, optional: bool = False
) -> Array:
    """Places, times and lengths of time: (rows, columns)."""
    headers = [table.header(column) for column in columns]
    parts = [_split_units(table, header, table.text(header), kind) for header in headers]
    values = np.column_stack(
        [table.numbers(h, optional, text) for h, (text, _) in zip(headers, parts, strict=True)]
    )
    return values * _factors(reader, table, headers, [own for _, own in parts], values, kind)


def measures(
    reader: Reader, table: Table, columns: Sequence[str | Header], kind: str | None, peaks: bool = False
) -> Measures:
    """Measured values, which may have gaps, fill codes and qualifiers. With `peaks` a lone high value is no
    sign of a fill code. A `kind` of None is not converted."""
    headers = [table.header(column) for column in columns]
    values, below, named = zip(
        *(_measure(reader, table, h, headers, kind or "", peaks) for h in headers), strict=True
    )
    found = np.column_stack(values)
    factors = _factors(reader, table, headers, named, found, kind) if kind else np.ones(found.shape)
    found, censored = found * factors, np.column_stack(below)
    for at, header in enumerate(headers):
        found[censored[:, at] & np.isnan(found[:, at]), at] = reader.case.readings.detection_limit or 0.0
        remedy = "names no limit. Set readings.detection_limit, or write the limit, as in <0.5."
        table.require(~censored[:, at] | (found[:, at] > 0), header, remedy)
    return Measures(found, censored, factors)


def _measure(
    reader: Reader, table: Table, header: Header, beside: list[Header], kind: str, peaks: bool
) -> tuple[Array, Array, "Text | None"]:
    """A column's numbers, which of them are limits, and the units that its rows name."""
    text, missing = table.text(header), reader.case.readings.missing
    meaning, flags = np.full(len(text), KEEP), _flags(reader, table, header, beside)
    for _, own in flags:
        meaning = np.maximum(meaning, np.where(own == UNKNOWN, KEEP, own))
    if missing or (meaning == DROP).any():
        text = text.mask((meaning == DROP) | text.map(fold).isin([fold(code) for code in missing or ()]), "")
    marked = np.zeros(len(text), dtype=bool)
    if plain_numbers(text) is None:
        marked = text.str.match(r"[<≤][=\s]*[.,]?\d").to_numpy()
        worded = text.str.fullmatch(NOT_DETECTED, case=False).to_numpy()
        coded = text.str.contains(r"(?<=\d)\s*UJ?$").to_numpy()
        text = text.mask(worded, "").str.replace(r"^[<≤][=\s]*|(?<=\d)\s*(?:UJ?|J)$", "", regex=True)
        meaning = np.maximum(meaning, BELOW * (marked | worded | coded))
    text, named = _split_units(table, header, text, kind)
    values = table.numbers(header, True, text)
    if (codes := fill_codes(values, missing, peaks) & (meaning != BELOW)).any():
        shown = listed(np.unique(values[codes]), "{:.7g}")
        reader.warn(table, f"fill codes ({shown}) in '{header.text}' are taken as gaps: {codes.sum():,}.")
        values[codes] = np.nan
    if dropped := int(np.sum(meaning == DROP)):
        reader.warn(
            table, f"values of '{header.text}' that are flagged as bad are taken as gaps: {dropped:,}."
        )
    for flag, own in flags:
        table.require((own != ABOVE) | np.isnan(values), flag, "marks a value above a range. Remove the row.")
        if table.text(flag)[~np.isnan(values)].nunique() > 1:  # one code throughout singles out no reading
            remedy = 'Say what it means, as in readings.flags = { X = "keep" }, or "drop" or "below".'
            table.require((own != UNKNOWN) | np.isnan(values), flag, f"is a code that is not known. {remedy}")
    below = meaning == BELOW
    if below.any():
        values[below & (values == 0) & ~marked] = np.nan
        for limits in companions(table, header, "limit")[:1]:
            limit = table.numbers(limits, True, table.text(limits).where(below, ""))
            scale = units.factor(limits.unit, header.unit) if limits.unit and header.unit else 1.0
            values = np.where(below & ~marked, np.fmax(values, limit * (scale or np.nan)), values)
    return values, below, named


def fill_codes(values: Array, missing: tuple[str | float, ...] | None, peaks: bool) -> Array:
    """The stated codes; or else usual ones, such as −9999 or −999.99, that lie far from all other values."""
    if missing is not None:
        return np.isin(values, [code for code in missing if isinstance(code, float)])
    codes = [*FILL_CODES, *(() if peaks else FILL_CODES_ABOVE)]
    usual = np.isin(
        values, [round(code + np.sign(code) * more, 3) for code in codes for more in (0, 0.9, 0.99, 0.999)]
    )
    others = values[~usual & (np.abs(values) < HUGE)]
    apart = (values < 2 * others.min(initial=0)) | (values > 3 * others.max(initial=0))
    return (usual & apart) | (np.abs(values) >= HUGE)


def _flags(reader: Reader, table: Table, column: Header, beside: list[Header]) -> list[tuple[Header, Array]]:
    """The columns that qualify this one, each with its meaning for every row."""
    stated = {
        fold(code): ("keep", "below", "drop").index(word) for code, word in reader.case.readings.flags.items()
    }
    roles = {h: role for role in ("flag", "detected", "censored") for h in companions(table, column, role)}
    for header in table.headers.values():  # remarks in free text, of which only a non-detect's count
        if header.role is None and header not in beside and not companion_role(header):
            index, distinct = pd.factorize(table.cells[header.text])
            words = distinct[~distinct.str[:1].str.isdigit() & (distinct.str.len() > 0)]
            if (
                len(words) == len(distinct) - ("" in distinct)
                and words.str.fullmatch(_CODES[BELOW], case=False).any()
            ):
                roles[header] = "remark"
    found = []
    for header, role in roles.items():
        if header not in beside and not any(map(header.names, reader.case.readings.ignore)):
            index, distinct = pd.factorize(table.text(header))
            own = np.array([_meaning(fold(code), header, role, stated) for code in distinct], dtype=int)[
                index
            ]
            if len(beside) > 1 and column.words not in header.words:
                table.require(
                    own != BELOW, header, "does not say which column it is about. Write <0.5 in the cell."
                )
            found.append((header, own))
    return found


def _meaning(code: str, header: Header, role: str, stated: dict[str, int]) -> int:
    if code in stated or code in MISSING:
        return stated.get(code, KEEP)
    answers = {"detected": (KEEP, BELOW), "censored": (BELOW, KEEP)}.get(role)
    answers = (KEEP, DROP) if header.words.endswith("valid") else answers
    if answers and re.fullmatch(f"{_YES}|{_NO}", code):
        return answers[not re.fullmatch(_YES, code)]
    for meaning, pattern in _CODES.items():
        if re.fullmatch(pattern, code) and (role != "remark" or meaning in (BELOW, ABOVE)):
            return meaning
    if role != "remark" and len(parts := re.split(r"[:;, ]+", code)) > 1:  # as the USGS's "P:<"
        return max(_meaning(part, header, role, stated) for part in parts)
    return KEEP if role == "remark" else UNKNOWN


def _split_units(table: Table, header: Header, text: Text, kind: str) -> tuple[Text, "Text | None"]:
    """The cells without the units that they name, and each row's unit if a cell or a column gives it."""
    named = next((table.text(own) for own in companions(table, header, "unit", kind)), None) if kind else None
    if plain_numbers(text) is None:
        parts = text.str.extract(rf"^({NUMBER})\s*([^\W\d].*)$")
        fits = parts[1].isin([unit for unit in parts[1].dropna().unique() if _fits(unit, header, kind)])
        if fits.any():
            text, named = text.mask(fits, parts[0]), parts[1].where(fits, "" if named is None else named)
    return text, None if named is None else named.mask(named.str.lower().isin(MISSING), "")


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
    values: Array,
    kind: str,
) -> Array:
    """Each cell's factor to the case's unit. A row's own unit wins over its header's."""
    found: dict[str, Header] = {}
    columns = []
    for header, own, filled in zip(headers, named, ~np.isnan(values.T), strict=True):
        index, distinct = np.zeros(len(filled), dtype=int), [header.unit]
        if own is not None:
            index, labels = pd.factorize(own)
            distinct = [label or header.unit for label in labels]
        # A non-detect with no number has no unit either.
        found |= {distinct[at]: header for at in np.unique(index[filled]) if distinct[at]}
        columns.append((index, distinct))
    factors, result = reader.factors(table, kind, found), np.ones(values.shape)
    for at, (index, distinct) in enumerate(columns):
        result[:, at] = np.array([factors.get(unit, 1.0) for unit in distinct])[index]
        if "" in distinct and (result[:, at] != 1).any():
            blank = (np.array(distinct) == "")[index] & ~np.isnan(values[:, at])
            table.require(~blank, headers[at], "has no unit, though other rows have. Add it.")
    return result
