"""Which rows and columns of a table are readings, and which sensor each belongs to."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import InputError, suggest
from .headers import Header, fold, parse_header
from .quantities import holds_numbers
from .reader import Reader, listed
from .tables import Table
from .units import factor, is_unit

_ANALYTE = (
    r"(?:analyte|param(?:eter)?|parm|characteristic|constituent|compound|species|substance|determinand|variable"
    r"|chemical|pollutant|tracer|gas|cas|test|analysis)(?: name| code| cd| id| number| rn| desc\w*)?"
    r"|(?:result )?(?:sample )?fraction(?: text)?"
)
_COUNTER = r"|record|rec|no|n|nr|row|index|scan|seconds|hours?|hr|hh ?mm|clock|unnamed \d*"
_OF_ONE_SAMPLE = (
    rf"{_COUNTER}|.*\b(?:rep|replicate|dup|duplicate|sample|bottle|id|notes?|comments?|remarks?)\b.*"
)


def selected(reader: Reader, table: Table, names: Array) -> Table:
    """The rows that `readings.where` asks for, without those of ignored sensors. They must be of one
    analyte."""
    readings, index = reader.case.readings, {fold(name): at for at, name in enumerate(names)}
    for name, wanted in readings.where.items():
        text = table.text(_find(table, name, "readings.where"))
        if not (kept := text.isin([own for own in text.unique() if fold(own) in map(fold, wanted)])).any():
            raise InputError(
                f"{table.origin}: readings.where: no row has that {name}. {suggest(wanted[0], text.unique())}"
            )
        table = table.take(kept)
    # Whatever it is called, the sensor column is one that holds the sensors' names.
    others = [
        own for own in reader.unread(table) if not (own.role or own.describes or holds_numbers(table, own))
    ]
    for header in [table.headers[name] for name in table.rivals.get("sensor", [])] + others:
        if any(_index(index, name) >= 0 for name in table.cells[header.text].unique()[:1000]):
            table = replace(table, rivals=table.rivals | {"sensor": [header.text]})
            break
    if readings.ignore and "sensor" in table:
        text = table.text("sensor")
        table = table.take(
            text.isin([own for own in text.unique() if fold(own) not in map(fold, readings.ignore)])
        )
    for header in reader.unread(table):
        if (
            re.fullmatch(_ANALYTE, header.words)
            and not table.sample(header).str.fullmatch(r"-?\d*[.,]\d+").any()
        ):
            kind = _only_kind(table, header)
            first, origin = reader.named.setdefault(header.words, (kind, table.origin))
            if fold(first) != fold(kind):
                raise InputError(
                    f"{table.origin}: its {header.text} is '{kind}', but that of {origin} is '{first}'. "
                    "Keep one."
                )
    return table


def _find(table: Table, name: str, key: str) -> Header:
    headers = list(table.headers.values())
    found = [own for own in headers if fold(own.text) == fold(name)] or [
        own for own in headers if own.names(name)
    ]
    if len(found) != 1:
        raise InputError(
            f"{table.origin}: {key}: no single column is called '{name}'. {suggest(name, table.headers)}"
        )
    return found[0]


def _only_kind(table: Table, header: Header) -> str:
    kinds = list({fold(kind): kind for kind in table.text(header).unique() if kind}.values()) or [""]
    if len(kinds) > 1:
        raise InputError(
            f"{table.origin}: holds several kinds of reading, by '{header.text}': {listed(kinds)}. Choose "
            f'one, as in readings.where = {{ "{header.text}" = "{kinds[0]}" }}, or list the column in '
            "readings.ignore."
        )
    return kinds[0]


def require_one_series(reader: Reader, table: Table, site: Array, time: Array) -> None:
    """Refuse a column of few labels, such as depths, that tells apart the readings of one sensor and time."""
    keys = pd.DataFrame({"site": site, "time": time})
    for header in reader.unread(table) if (again := keys.duplicated().sum()) else ():
        labels = table.cells[header.text].to_numpy()
        few = 2 * len(set(labels)) <= max(len(labels), 4) and not re.fullmatch(_OF_ONE_SAMPLE, header.words)
        if few and keys.assign(label=labels).duplicated().sum() < again / 2:
            _only_kind(table, header)


def layout(reader: Reader, table: Table, names: Array) -> tuple[list[Header], Array]:
    """The columns of values, and the sensors of their cells in a shape that broadcasts to (rows, columns)."""
    index, chosen = {fold(name): at for at, name in enumerate(names)}, reader.case.readings.column
    spoken_for = {name for role, own in table.rivals.items() if role != "value" for name in own}
    free = [header for header in reader.unread(table) if header.text not in spoken_for]
    others = [own for own in free if own not in table.owners and not re.fullmatch(_COUNTER, own.words)]
    sites = {header: at for header in free if (at := _index(index, header.text, header.stem)) >= 0}
    if isinstance(chosen, dict):
        stated = _stated_columns(reader, table, index, names)
        sites = {header: at for header, at in sites.items() if at not in stated.values()} | stated
    others = [header for header in others if header not in sites and holds_numbers(table, header)]
    long = "value" in table and "sensor" in table and not isinstance(chosen, dict)
    if sites and not long and not isinstance(chosen, str):
        return _wide(reader, table, sites, others, names)
    if (stated_units := reader.case.units) and len(others) > 1:  # a temperature or a voltage is no reading
        wanted = stated_units.labels["concentration"]
        others = [
            own for own in others if not is_unit(own.unit) or factor(own.unit, wanted, stated_units)
        ] or others
    if isinstance(chosen, str):
        column = _find(table, chosen, "readings.column")
    elif "value" in table or len(others) == 1:
        column = table.header("value") if "value" in table else others[0]
        first, origin = reader.named.setdefault("column", (column.text, table.origin))
        if column.role != "value" and not column.names(parse_header(first).stem):
            raise InputError(
                f"{table.origin}: has '{column.text}' where {origin} has '{first}'. Set readings.column."
            )
    else:
        example = f'as in readings.column = "{others[0].text}"' if others else ""
        remedy = f"Choose among {listed(own.text for own in others)}, {example}." if others else "Add one."
        raise InputError(f"{table.origin}: no column is called value, or after a sensor. {remedy}")
    if column.role != "value":
        reader.note(table, f"the readings are those of the column '{column.text}'.")
    return [column], _sensor_of_rows(reader, table, column, index, names)


def _stated_columns(reader: Reader, table: Table, index: dict[str, int], names: Array) -> dict[Header, int]:
    """Those of `readings.column`. Among several files, each has its own sensor's, or those that it holds."""
    readings, found = reader.case.readings, {}
    assert isinstance(readings.column, dict)
    several = isinstance(readings.path, tuple)
    own = _index(index, Path(table.origin).stem) if several else -1
    for name, column in readings.column.items():
        if (at := _index(index, name)) < 0:
            raise reader.case.refuse(
                "readings.column", f"'{name}' is not in the sensor table. {suggest(name, names)}"
            )
        if (
            at == own
            or not several
            or (own < 0 and any(each.names(column) for each in table.headers.values()))
        ):
            if (header := _find(table, column, "readings.column")) in found:
                raise InputError(
                    f"{table.origin}: readings.column gives '{column}' to two sensors. Give each its own, or "
                    "name each file after its sensor."
                )
            found[header] = at
    return found


def _wide(
    reader: Reader, table: Table, sites: dict[Header, int], others: list[Header], names: Array
) -> tuple[list[Header], Array]:
    found = list(sites.values())
    if twins := [header for header, site in sites.items() if found.count(site) > 1]:
        raise InputError(
            f"{table.origin}: the column '{twins[0].text}' is one of several for its sensor. "
            "Name one in readings.column, or list the others in readings.ignore."
        )
    lacking = [name for at, name in enumerate(names) if at not in found]
    # Another column may be one of theirs, misspelt.
    if others and lacking and not isinstance(reader.case.readings.path, tuple):
        raise InputError(
            f"{table.origin}: the column '{others[0].text}' is not in the sensor table. "
            f"{suggest(others[0].stem, lacking)} To leave it out, list it in readings.ignore."
        )
    if "sensor" in table and table.cells[table.header("sensor").text].nunique() > 1:
        raise InputError(
            f"{table.origin}: needs the columns sensor, time and value, or time and one column per sensor."
        )
    return list(sites), np.array([found])


def _sensor_of_rows(
    reader: Reader, table: Table, column: Header, index: dict[str, int], names: Array
) -> Array:
    """By the sensor column, or else by the file's name, or else the only sensor."""
    only = 0 if len(names) == 1 else _index(index, Path(table.origin).stem)
    if "sensor" not in table:
        if only < 0:
            raise InputError(
                f"{table.origin}: does not say which sensor '{column.text}' belongs to. Add a sensor "
                "column, name the file after the sensor, or set "
                f'readings.column = {{ "{names[0]}" = "{column.text}" }}.'
            )
        return np.array([[only]])
    rows, distinct = pd.factorize(table.names("sensor"))
    found = np.array([_index(index, name) for name in distinct])
    if len(distinct) == 1 and found[0] < 0 <= only:
        reader.warn(table, f"its one site, '{distinct[0]}', is taken to be the sensor '{names[only]}'.")
        found[0] = only
    if (found < 0).any():
        hint = (
            f"{suggest(distinct[np.argmax(found < 0)], names)} To leave it out, list it in readings.ignore."
        )
        table.require(found[rows] >= 0, "sensor", f"is not in the sensor table. {hint}")
    return found[rows, None]


def _index(index: dict[str, int], *spellings: str) -> int:
    """A sensor's, or −1. A spreadsheet may have added an apostrophe, or dropped leading zeros."""
    for name in (own for spelling in spellings for own in (fold(spelling), fold(spelling).removeprefix("'"))):
        if name in index:
            return index[name]
    padded = [
        at for known, at in index.items() if name.isdigit() and known.isdigit() and int(known) == int(name)
    ]
    return padded[0] if len(padded) == 1 else -1
