"""posterior.nc, laid out for xarray and ArviZ but written without them, since they are slow to load."""

import io
from pathlib import Path
from typing import Any

import h5netcdf
import h5py  # type: ignore[import-untyped, unused-ignore]
import numpy as np
import pandas as pd

from ..arrays import Array
from ..case.clock import Clock
from ..results import FORMAT_VERSION, Results
from .tables import first_method


def write_posterior(path: Path, results: Results) -> None:
    """The root holds each method's summary. The groups are `posterior`, `parameters`, `search` and
    `observed_data`."""
    clock, table = results.clock, results.sources
    sources = list(table["source"].unique()) if len(table) else []
    content = io.BytesIO()  # HDF5 crashes at exit after a write that fails, as on a full disk
    with h5netcdf.File(content, "w") as root:
        root.attrs.update(format_version=FORMAT_VERSION, title=results.title, inference_library="adr-inverse")
        _coordinates(root, time=clock.nodes)
        _date(root["time"], clock)
        if sources:
            _summary(root, table, sources)
        if results.samples:
            history = np.stack([results.samples[name] for name in sources], axis=2)
            group = _draws(root, "posterior", history.shape)
            group.attrs["method"] = first_method(results)
            _coordinates(group, source=sources, time=clock.nodes)
            _date(group["time"], clock)
            _unit(_variable(group, "history", ("chain", "draw", "source", "time"), history), table)
            totals = np.stack([results.total_samples[name] for name in sources], axis=2)
            _unit(_variable(group, "total", ("chain", "draw", "source"), totals), results.totals)
        if results.parameter_samples:
            group = _draws(root, "parameters", next(iter(results.parameter_samples.values())).shape)
            for key, draws in results.parameter_samples.items():
                own = _variable(group, key.replace("/", "_"), ("chain", "draw"), draws)
                _unit(own, results.parameters[results.parameters["key"] == key])
        if results.count_samples is not None:
            group = _draws(root, "search", results.count_samples.shape)
            _variable(group, "count", ("chain", "draw"), results.count_samples)
            if results.place_samples:
                centres = np.stack([*results.place_samples.values()], axis=2)
                _coordinates(group, source=[*results.place_samples], axis=[*"xyz"[: centres.shape[3]]])
                _variable(group, "centre", ("chain", "draw", "source", "axis"), centres)
        if len(results.fit):
            group = root.create_group("observed_data")
            _coordinates(group, reading=np.arange(len(results.fit)))
            _variable(group, "sensor", ("reading",), results.fit["sensor"].astype(str))
            _date(_variable(group, "reading_time", ("reading",), results.fit["time"]), clock)
            value = _variable(group, "value", ("reading",), results.fit["value"])
            _unit(value, results.fit)
            value.attrs["coordinates"] = "sensor reading_time"
    path.write_bytes(content.getvalue())


def _summary(root: Any, table: pd.DataFrame, sources: list[str]) -> None:
    methods = list(table["method"].unique())
    _coordinates(root, method=methods, source=sources)
    columns = [name for name in ("mean", "sd", "lower", "upper", "truth") if name in table]
    values = np.full((len(columns), len(methods), len(sources), len(root["time"])), np.nan)
    for (method, source), rows in table.groupby(["method", "source"], sort=False):
        values[:, methods.index(method), sources.index(str(source))] = rows.sort_values("time")[columns].T
    for name, block in zip(columns, values, strict=True):
        _unit(_variable(root, name, ("method", "source", "time"), block), table)


def _draws(root: Any, name: str, shape: tuple[int, ...]) -> Any:
    group = root.create_group(name)
    _coordinates(group, chain=np.arange(shape[0]), draw=np.arange(shape[1]))
    return group


def _coordinates(group: Any, **axes: Array | list[str]) -> None:
    for name, values in axes.items():
        group.dimensions[name] = len(values)
        _variable(group, name, (name,), values)


def _variable(group: Any, name: str, dimensions: tuple[str, ...], values: Any) -> Any:
    values = np.asarray(values)
    if values.dtype.kind in "OU":
        return group.create_variable(name, dimensions, h5py.string_dtype(), data=values.astype(object))
    return group.create_variable(name, dimensions, data=values)


def _unit(variable: Any, table: pd.DataFrame) -> None:
    """Where the sources' units differ, each is named."""
    if "unit" in table and (found := table["unit"].dropna()).any():
        pairs = (
            dict.fromkeys(f"{row.unit} for {row.source}" for row in table.itertuples())
            if found.nunique() > 1
            else None
        )
        variable.attrs["units"] = "; ".join(pairs) if pairs else found.iloc[0]


def _date(variable: Any, clock: Clock) -> None:
    name = {1: "seconds", 60: "minutes", 3600: "hours", 86400: "days"}.get(round(clock.seconds, 6))  # type: ignore[call-overload]
    if clock.epoch is not None and name:
        variable.attrs["units"] = f"{name} since {clock.epoch.isoformat()}"
    elif clock.unit:
        variable.attrs["units"] = clock.unit
