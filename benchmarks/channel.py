"""A case of any size: a leak in a uniform flow, with an unknown initial state."""

from pathlib import Path
from typing import Any

import numpy as np
from measure import write_case


def channel(
    folder: Path,
    vertices: int,
    dimension: int = 2,
    steps: int = 100,
    sensors: int = 16,
    times: int = 50,
    changes: dict[str, Any] | None = None,
) -> Path:
    """Write the case, on about `vertices`. `changes` set dotted keys, or with None remove them."""
    across = [0.5] * (dimension - 1)
    tables: dict[str, Any] = {
        "domain": {
            "box": [[0] * dimension, [2] + [1] * len(across)],
            "cell_size": 1 / round((vertices / 2) ** (1 / dimension) - 5 / 6),
        },
        "flow": {"kind": "uniform", "velocity": [1] + [0] * len(across)},
        "transport": {"diffusivity": 0.02},
        "time": {"end": 2, "steps": steps},
        "sources": {
            "leak": {
                "centre": [0.4, *across],
                "width": 0.06,
                "prior": {"mean": 0.5, "sd": 0.5, "length": 0.3},
                "truth": "leak.csv",
            }
        },
        "initial": {"prior": {"mean": 0.2, "sd": 0.1, "length": 0.5}, "truth": "sample"},
        "sensors": {"path": "sensors.csv", "times": {"start": 2 / times, "stop": 2, "step": 2 / times}},
        "readings": {"noise_sd": 0.01},
    }
    for key, value in (changes or {}).items():
        *path, last = key.split(".")
        table = tables
        for name in path:
            table = table.setdefault(name, {})
        if value is None:
            del table[last]
        else:
            table[last] = value
    case, nodes = write_case(folder, tables), np.linspace(0, 2, 201)
    history = np.exp(-(((nodes - 0.5) / 0.15) ** 2)) + 0.6 * np.exp(-(((nodes - 1.1) / 0.2) ** 2))
    _write_csv(folder / "leak.csv", ["time", "value"], np.column_stack([nodes, history]))
    write_sites(folder / "sensors.csv", sensors, dimension, seed=1)
    return case


def write_sites(path: Path, count: int, dimension: int, seed: int) -> None:
    """Random points downstream of the leak."""
    lower, upper = [0.6, 0.2, 0.2][:dimension], [1.9, 0.8, 0.8][:dimension]
    points = np.random.default_rng(seed).uniform(lower, upper, (count, dimension))
    _write_csv(path, ["sensor", *"xyz"[:dimension]], np.column_stack([1e6 * seed + np.arange(count), points]))


def _write_csv(path: Path, columns: list[str], values: Any) -> None:
    np.savetxt(path, values, "%.10g", ",", header=",".join(columns), comments="")
