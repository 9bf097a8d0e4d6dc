"""Run the three public data sets with the defaults, and draw docs/figures/measured.png.

Usage: python validation/measured.py DATA_FOLDER [FIGURE]. docs/validation.md names the sources of the data.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import adr_inverse as adr


def inlet_case(length, cell_size, velocity, diffusivity, end, steps, readings, **tables):
    """A column or a reach whose inlet concentration is unknown. `readings` has x, time and value."""
    readings = readings.assign(sensor=readings["x"].astype(str))
    given = {
        "domain": {"box": [[0], [length]], "cell_size": cell_size, "degree": 2},
        "flow": {"kind": "uniform", "velocity": [velocity]},
        "transport": {"diffusivity": diffusivity},
        "time": {"end": end, "steps": steps},
        "sources": {"inlet": {"boundary": "left"}},
        "sensors": {"path": readings[["sensor", "x"]].drop_duplicates()},
        "readings": {"path": readings[["sensor", "time", "value"]]},
    }
    return adr.Case(**given | tables)


def skaggs_kabala(data):
    samples, truth = (
        pd.read_csv(data / "skaggs_kabala" / name) for name in ("samples.csv", "true_history.csv")
    )
    readings = pd.DataFrame({"x": samples["x"], "time": 300.0, "value": samples["noisy"]})
    case = inlet_case(400, 1.0, 1.0, 1.0, 300, 120, readings, initial={"known": 0})
    return case, truth


def sand_column(data):
    readings = pd.read_csv(data / "sand_column" / "readings.csv").set_axis(["x", "time", "value"], axis=1)
    return inlet_case(35, 0.1, 2.48, 0.13, 12, 120, readings), pd.DataFrame(
        {"time": np.linspace(0, 12, 121), "value": 1.0}
    )


def oak_creek(data):
    record = pd.read_csv(data / "oak_creek" / "reach4_release2.csv").set_axis(
        ["time", "upstream", "value"], axis=1
    )
    record = record[record["time"] <= 6000]
    case = inlet_case(160, 0.5, 0.0495, 0.127, 6000, 200, record.assign(x=92.0))
    return case, pd.DataFrame({"time": record["time"], "value": record["upstream"] - 0.253})


def column_transport(data):
    """v and D from the readings at 17 cm, with the inlet known."""
    readings = pd.read_csv(data / "sand_column" / "readings.csv").set_axis(["x", "time", "value"], axis=1)
    priors = {"median": 2, "factor": 1.5}, {"median": 0.2, "factor": 3}
    known = {"sources": {}, "boundaries": {"left": {"value": 1}}, "initial": {"known": 0}}
    return inlet_case(35, 0.1, *priors, 12, 120, readings[readings["x"] == 17], **known)


def timed(name, case):
    start = time.perf_counter()
    results = adr.run(case)
    print(f"\n{name}: {time.perf_counter() - start:.1f} s", *results.warnings, results.estimates, sep="\n")
    return results


def main(data, picture=None):
    figure = Figure(figsize=(12, 6), layout="constrained")
    axes = figure.subplots(2, 3)
    for (top, bottom), make in zip(axes.T, (skaggs_kabala, sand_column, oak_creek), strict=True):
        (case, truth), name = make(data), make.__name__.replace("_", " ").title()
        results = timed(name, case)
        history, total = results.sources, results.total("inlet")
        wanted = np.interp(history["time"], truth["time"], truth["value"], right=0)
        error = np.linalg.norm(history["mean"] - wanted) / np.linalg.norm(wanted)
        within = truth[truth["time"].between(*total["period"])]
        measured = np.trapezoid(within["value"], within["time"])
        print(
            f"relative error {error:.3f}; total {total['mean']:.4g} ({total['lower']:.4g} to "
            f"{total['upper']:.4g}) against {measured:.4g}, from {total['period']}"
        )
        if make is sand_column:
            plateau = history["mean"][history["time"].between(1, 4)]
            print(f"plateau on 1 to 4: {plateau.min():.3f} to {plateau.max():.3f}")
        top.fill_between(history["time"], history["lower"], history["upper"], alpha=0.25, label="95% band")
        top.plot(history["time"], history["mean"], label="posterior mean")
        top.plot(truth["time"], truth["value"], "k--", linewidth=1, label="true inlet")
        for period in results.unconstrained["inlet"]:
            top.axvspan(*period, color="0.9", zorder=0)
        top.set(title=name, xlabel="time", ylabel="inlet concentration")
        fit = results.fit.assign(x=results.fit["sensor"].astype(float))
        along, curves = (
            ("x", [fit.sort_values("x")])
            if make is skaggs_kabala
            else ("time", [own for _, own in fit.groupby("x")])
        )
        bottom.plot(fit[along], fit["value"], "k.", markersize=3, label="readings")
        for index, own in enumerate(curves):
            bottom.plot(own[along], own["fitted"], "C1", linewidth=1, label=None if index else "fit")
        bottom.set(xlabel=along, ylabel="reading")
    axes[0, 0].legend()
    axes[1, 0].legend()
    print(timed("Sand column, v and D at 17 cm", column_transport(data)).parameters)
    if picture:
        figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
