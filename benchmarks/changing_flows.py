"""Time two runs under a wind that changes: a small mesh with an uncertain diffusivity, and 80 minutes in 3D.

Usage: python benchmarks/changing_flows.py [PYTHON], where PYTHON has another version of the package
installed, to time beside this one.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import python, row, table, write_case

RUN = "total = api.run(argv[0]).totals.iloc[0]; print(f\"{total['mean']:.4g} ± {total['sd']:.2g}\")"


def uncertain(folder: Path) -> Path:
    tables = {
        "domain": {"box": [[0, 0], [4, 2]], "cell_size": 0.3},
        "transport": {"diffusivity": {"median": 0.2, "factor": 1.3}},
        "time": {"end": 6, "steps": 8},
        "sources": {"leak": {"centre": [1, 1], "width": 0.3, "prior": {"sd": 1, "length": 2}}},
        "sensors": {"times": {"start": 0.5, "stop": 6, "step": 0.5}},
        "readings": {"noise_sd": 0.01},
        "inference": {"samples": 100},
    }
    wind = {"time": [0, 3, 6], "vx": [1, 0.8, 1], "vy": [0, 0.2, -0.1]}
    return _write(folder, tables, wind, {"x": [2, 3, 3], "y": [1, 0.7, 1.3]})


def minutes(folder: Path, count: int = 80) -> Path:
    """3,200 vertices, and a wind that veers by about 15° from one minute to the next."""
    rng, times = np.random.default_rng(0), 60.0 * np.arange(count + 1)
    heading = np.sin(times / 900) / 2 + np.radians(10) * rng.normal(size=len(times))
    speed = 3 * np.exp(0.15 * rng.normal(size=len(times)))
    tables = {
        "domain": {"box": [[0, 0, 0], [190, 190, 70]], "cell_size": 10},
        "transport": {"diffusivity": 5},
        "time": {"end": times[-1], "steps": count},
        "sources": {"leak": {"centre": [40, 95, 5], "width": 8, "prior": {"sd": 1, "length": 1200}}},
        "sensors": {"times": times[1:].tolist(), "window": 60},
        "readings": {"noise_sd": 2e-6},
    }
    wind = {"time": times, "vx": speed * np.cos(heading), "vy": speed * np.sin(heading), "vz": 0}
    return _write(
        folder, tables, wind, {"x": [110, 130, 140, 130, 110], "y": np.linspace(55, 135, 5), "z": 2}
    )


def _write(folder: Path, tables: dict, wind: dict, sensors: dict) -> Path:
    tables["flow"], tables["sensors"]["path"] = {"kind": "log", "path": "wind.csv"}, "sensors.csv"
    tables["sources"]["leak"]["truth"] = "leak.csv"
    case, shares = write_case(folder, tables), np.linspace(0, 1, 41)
    leak = {"time": tables["time"]["end"] * shares, "value": np.exp(-(((shares - 0.4) / 0.2) ** 2))}
    sensors = {"sensor": list("abcde")[: len(sensors["x"])]} | sensors
    for name, columns in (("wind", wind), ("sensors", sensors), ("leak", leak)):
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)
    return case


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        versions = [sys.executable, *sys.argv[1:]]
        table("Whole processes on one thread.", ["Case", "Version", "Seconds", "Ratio", "Peak MB", "Total"])
        for version in versions:  # compiles
            python(RUN, minutes(Path(name, "short"), 2), interpreter=version)
            python(RUN, uncertain(Path(name, "uncertain")), interpreter=version)
        for write in (uncertain, minutes):
            usages = [python(RUN, write(Path(name, write.__name__)), interpreter=own) for own in versions]
            for version, own in zip(("this", "the other"), usages, strict=False):
                ratio = own.seconds / usages[0].seconds
                row(write.__name__, version, own.seconds, ratio, own.megabytes, own.last_line)
