"""CSV tables and summary.json."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..case.clock import Clock
from ..results import FORMAT_VERSION, Results


def write_csv(path: Path, table: pd.DataFrame, clock: Clock | None = None) -> None:
    """Numbers in full, and names that a spreadsheet cannot take for formulas.

    A `clock` adds `time_unit` if it has one, and with an epoch a last column, `datetime`.
    """
    table = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]):
        names = table[column].dropna().unique()
        risky = {
            name: f"'{name}" for name in names if isinstance(name, str) and name.startswith(tuple("=+-@"))
        }
        if risky:
            table[column] = [risky.get(name, name) for name in table[column]]
    if clock is not None and clock.unit and "time" in table:
        table["time_unit"] = clock.unit
    if clock is not None and clock.epoch is not None and "time" in table:
        times, position = np.unique(table["time"].to_numpy(dtype=float), return_inverse=True)
        table["datetime"] = clock.dates(times).astype(str).to_numpy()[position]
    table.to_csv(path, index=False, lineterminator="\n")


def first_method(results: Results) -> str | None:
    return str(results.methods["method"].iloc[0]) if len(results.methods) else None


def of_first_method(results: Results, table: pd.DataFrame) -> pd.DataFrame:
    return table[table["method"] == first_method(results)] if len(table) else table


def write_summary(path: Path, results: Results) -> None:
    """Strict JSON: a number that is not finite is written as null."""
    totals = _keyed(of_first_method(results, results.totals), "source")
    for total in totals.values():
        del total["method"]
        for optional in ("truth", "limit", "exceedance"):
            if pd.isna(total.get(optional)):
                total.pop(optional, None)
    for name, mass in _keyed(results.masses, "source").items():
        totals[name]["mass"] = mass
    summary: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "title": results.title,
        "method": first_method(results),
        "warnings": results.warnings,
        "totals": totals,
        "rates": _keyed(results.rates, "source"),
        "timing": {
            name: _keyed(own.drop(columns="source"), "event")
            for name, own in results.timing.groupby("source")
        },
        "mass_budget": _keyed(results.mass_budget, "source"),
        "outliers": results.outliers.to_dict("records"),
        "parameters": _keyed(results.parameters, "key"),
        "estimates": _keyed(results.estimates, "key"),
        "log_evidence": {
            name: row["log_evidence"] for name, row in _keyed(results.methods, "method").items()
        },
        "diagnostics": results.diagnostics,
        "unconstrained": results.unconstrained,
        "notes": results.notes,
        **results.provenance,
    }
    if results.found is not None:
        summary |= {
            "count": results.count,
            "found": [_found(row, summary) for row in results.found.to_dict("records")],
        }
    if results.units:
        summary["units"] = results.units
    if results.clock.epoch is not None:
        summary["epoch"] = results.clock.epoch.isoformat()
    path.write_text(json.dumps(_plain(summary), indent=2, allow_nan=False) + "\n", encoding="utf-8")


def _found(row: dict[Any, Any], summary: dict[str, Any]) -> dict[str, Any]:
    """One of a search's sources, whose entries are moved out of those of the named ones."""
    name, place = row["source"], [axis for axis in "xyz" if axis in row]
    total = {
        key: value
        for key, value in summary["totals"].pop(name).items()
        if key not in ("probability", "budget")
    }
    place[:2] = ["longitude", "latitude"] if "longitude" in row else place[:2]
    return {
        "source": name,
        "probability": row["probability"],
        "centre": [row[axis] for axis in place],
        "total": total,
        "rate": summary["rates"].pop(name),
        "timing": summary["timing"].pop(name, {}),
    }


def _keyed(table: pd.DataFrame | None, key: str) -> dict[str, dict[Any, Any]]:
    return {} if table is None else {row.pop(key): row for row in table.to_dict("records")}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
