"""What flags and fill codes say of a reading."""

import re

import numpy as np
import pandas as pd

from ..arrays import Array
from .headers import Header, fold
from .reader import Reader
from .tables import MISSING, Table

NOT_DETECTED = (
    r"n[./ ]?d\.?|no[nt][ -]?detect(?:ed)?|b\.?d\.?l\.?"
    r"|(?:<|below) ?(?:lo[dqr]|m?dl|rl|(?:detec|repor|quanti).*)"
)
_NINES = [10**digits - 1 for digits in range(2, 11)]
_NEGATIVE = [*_NINES, 888, 6999, 7999, 8888, 32767, 32768, 1e10, 1e20]
FILL_CODES = [*_NINES, 6999, 7999, 32767, 65535, *(-code for code in _NEGATIVE)]
HUGE = 9.9e29
KEEP, BELOW, DROP, ABOVE, UNKNOWN = range(5)
_CODES = {
    KEEP: r"=?|[aejp]|ok|good|valid|pass(?:ed)?|approved|provisional|accepted|estimated|detect(?:ed)?|final",
    BELOW: rf"<=?|≤|lt|less than|uj?|{NOT_DETECTED}",
    DROP: r"r|rej(?:ect(?:ed)?)?|bad|invalid|fail(?:ed)?|error|fault|void|missing",
    ABOVE: r">=?|≥|gt|greater than",
}
_YES, _NO = r"y(?:es)?|t(?:rue)?|1(?:\.0)?", r"no?|f(?:alse)?|0(?:\.0)?"
type Flags = list[tuple[Header, Array]]


def fill_codes(values: Array, missing: tuple[str | float, ...] | None, lowest: float = 999) -> Array:
    """The stated codes; or else usual ones, such as −9999 or −999.99, that lie far from all other values.
    Positive ones are at least `lowest`; if there are to be none, nor is −99 one."""
    if missing is not None:
        return np.isin(values, [code for code in missing if isinstance(code, float)])
    codes = [code for code in FILL_CODES if code >= lowest or code < (-99 if lowest == np.inf else 0)]
    usual = np.isin(
        values, [round(code + np.sign(code) * more, 3) for code in codes for more in (0, 0.9, 0.99, 0.999)]
    )
    others = values[~usual & (np.abs(values) < HUGE)]
    apart = (values < 2 * others.min(initial=0)) | (values > 3 * others.max(initial=0))
    return (usual & apart) | (np.abs(values) >= HUGE)


def meanings(reader: Reader, table: Table, column: Header, shared: bool) -> tuple[Array, Flags]:
    """What each row's flags say of this column, and each flag's own meanings. Other columns of readings have
    `shared` the flags that name none."""
    readings, flags = reader.case.readings, []
    stated = {fold(code): ("keep", "below", "drop").index(word) for code, word in readings.flags.items()}
    roles = ("flag", "own flag", "detected", "censored", "remark")
    for header in (own for role in roles for own in table.companions(column, role)):
        index, distinct = pd.factorize(table.cells[header.text])
        numbered = header.describes == "remark" and distinct.str[:1].str.isdigit().all()
        own = np.array([KEEP if numbered else _meaning(fold(code), header, stated) for code in distinct])[
            index
        ]
        if header.describes != "remark" or own.any():
            table.used.add(header.text)
            flags.append((header, own))
        if shared and column not in table.owners[header]:
            table.require(
                own != BELOW, header, "does not say which column it is about. Write <0.5 in the cell."
            )
    known = [np.where(own == UNKNOWN, KEEP, own) for _, own in flags]
    return np.max([np.full(len(table), KEEP), *known], axis=0), flags


def require_known(reader: Reader, table: Table, flags: Flags, filled: Array) -> None:
    for header, own in flags:
        table.require((own != ABOVE) | ~filled, header, "marks a value above a range. Remove the row.")
        if (own[filled] == UNKNOWN).any():
            remedy = 'Say what it means, as in readings.flags = { X = "keep" }, or "drop" or "below".'
            if len(codes := table.text(header)[filled].unique()) > 1:
                table.require((own != UNKNOWN) | ~filled, header, f"is a code that is not known. {remedy}")
            # One code throughout singles out no reading.
            reader.warn(table, f"every value has the {header.text} {codes[0]!r:.30}, and is kept. {remedy}")


def _meaning(code: str, header: Header, stated: dict[str, int]) -> int:
    if code in stated or code in MISSING:
        return stated.get(code, KEEP)
    answers = {"detected": (KEEP, BELOW), "censored": (BELOW, KEEP)}.get(header.describes or "")
    answers = (KEEP, DROP) if header.words.endswith("valid") else answers
    if answers and re.fullmatch(f"{_YES}|{_NO}", code):
        return answers[not re.fullmatch(_YES, code)]
    found = next((meaning for meaning, pattern in _CODES.items() if re.fullmatch(pattern, code)), UNKNOWN)
    if header.describes == "remark":  # free text, in which letters may be someone's initials
        initials = header.words == "operator" and code.isalpha() and len(code) < 3
        return KEEP if found == UNKNOWN or initials or code == "r" else found
    if found == UNKNOWN and len(parts := re.split(r"[:;, ]+", code)) > 1:  # as the USGS's "P:<"
        return max(_meaning(part, header, stated) for part in parts)
    return found
