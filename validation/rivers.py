"""Rivers in a finite-volume model that shares no code with the package, and their releases recovered.

Usage: python validation/rivers.py [SEEDS]. It prints the table of docs/validation.md.
"""

import sys

import numpy as np
import pandas as pd
from scipy.linalg import solve_banded

import adr_inverse as adr

LENGTH, END, DIFFUSIVITY = 2000.0, 14_400.0, 2.0
LEAK, STATIONS, TIMES = 200.0, np.array([900.0, 1700.0]), np.arange(120, END + 1, 120.0)
MASS = 100.0  # kg


def release(time):
    """In kg/s."""
    return MASS * np.exp(-0.5 * ((time - 3000) / 700) ** 2) / (700 * np.sqrt(2 * np.pi))


def flood(time):
    return np.interp(time, [0, 1500, 7500, END], [1, 1, 2.2, 1.6])


# Discharge and area at (x, time). A tributary joins the first at 1,200 m.
RIVERS = {
    "gaining": (lambda x, t: 2 + x / 2000 + 0.6 * (x > 1200), lambda x, t: 6 + x / 1000),
    "rising": (lambda x, t: 2 * flood(t) + 0 * x, lambda x, t: 6 * flood(t) ** 0.5 + 0 * x),
    "both": (lambda x, t: (2 + x / 2000) * flood(t), lambda x, t: (6 + x / 1000) * flood(t) ** 0.5),
}


def finite_volumes(discharge, area, cells=1000, step=4.0):
    """(stations, times) in mg/L. Crank–Nicolson on ∂(Ac)/∂t + ∂(Qc − AD ∂c/∂x)/∂x = release."""
    faces, width = np.linspace(0, LENGTH, cells + 1), LENGTH / cells
    centres, state, found = faces[1:] - width / 2, np.zeros(cells), []
    source = 1000 * np.maximum(1 - np.abs(centres - LEAK) / width, 0) / width
    for before in np.arange(0, END, step):
        middle, after = before + step / 2, before + step
        flow, mixing = discharge(faces, middle) / 2, DIFFUSIVITY * area(faces, middle) / width
        from_left, from_right = flow + mixing, flow - mixing  # each face's flux, per unit of a neighbour
        from_right[0], from_left[-1] = 0, 2 * flow[-1]
        diagonal = from_left[1:] - from_right[:-1]
        bands = (
            np.array([np.r_[0, from_right[1:-1]], diagonal, np.r_[-from_left[1:-1], 0]]) * step / width / 2
        )
        lost = bands[1] * state + np.roll(bands[0] * state, -1) + np.roll(bands[2] * state, 1)
        right = area(centres, before) * state - lost + step * source * release(middle)
        bands[1] += area(centres, after)
        state = solve_banded((1, 1), bands, right)
        found.append(np.interp(STATIONS, centres, state))
    return np.array(found)[np.round(TIMES / step).astype(int) - 1].T


def case(name):
    """With the river as the tables that a user would have."""
    places = {"gaining": [0, 1200, 1200 + 1e-9, LENGTH], "rising": [0]}.get(name, [0, LENGTH])
    times = [0] if name == "gaining" else np.arange(0, END + 1, 300)
    x, time = (own.ravel() for own in np.meshgrid(places, times))
    columns = {key: own for key, own in (("x", x), ("time", time)) if np.ptp(own)}
    tables = [columns | {"value": function(x, time)} for function in RIVERS[name]]
    return adr.Case(
        units={"concentration": "mg/L"},
        domain={"box": [[0], [LENGTH]], "cell_size": 5},
        flow={"kind": "river", "discharge": tables[0], "area": tables[1]},
        transport={"diffusivity": DIFFUSIVITY},
        time={"end": END},
        sources={"leak": {"centre": [LEAK], "truth": release}},
        initial={"known": 0},
        sensors={"path": {"sensor": ["A", "B"], "x": STATIONS}, "times": TIMES},
    )


def readings(curves, seed):
    """With noise of 1% of the peak."""
    values = curves + 0.01 * curves.max() * np.random.default_rng(seed).standard_normal(curves.shape)
    return pd.DataFrame({"time": TIMES, "A": values[0], "B": values[1]})


def main(seeds=5):
    print("| River | Curves, of the peak | Mass: the worst error | Covered |\n" + "|---" * 4 + "|")
    for name, river in RIVERS.items():
        curves = finite_volumes(*river)
        error = np.abs(adr.simulate(case(name)).readings["value"] - curves.ravel()).max() / curves.max()
        totals = pd.DataFrame(
            adr.run(case(name).replace({"readings.path": readings(curves, seed)})).total("leak")
            for seed in range(int(seeds))
        )
        covered = ((totals["lower"] < MASS) & (totals["upper"] > MASS)).sum()
        worst = max(totals["mean"] / MASS - 1, key=abs)
        print(f"| {name} | {error:.2%} | {worst:+.1%} | {covered} of {seeds} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
