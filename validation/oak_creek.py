"""Fit Oak Creek's transport with and without storage, then recover its inlet from the downstream record.

Usage: python validation/oak_creek.py DATA_FOLDER [FIGURE]. It draws docs/figures/storage.png.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from measured import oak_creek, timed

NOISE = 0.003  # mS/cm: what least squares leaves. Stating it makes the calibration that fit
TAIL = 3000  # s
STORAGE = {"ratio": {"median": 0.2, "factor": 2}, "exchange": {"median": 3e-4, "factor": 3}}


def main(data, picture=None):
    case, upstream = oak_creek(data)
    every_30_s = case.readings.path.iloc[::6]
    case = case.replace({"readings.path": every_30_s, "readings.noise_sd": NOISE, "domain.cell_size": 1})
    known = {
        "sources.inlet.known": upstream,
        "initial.known": 0,
        "readings.background": 0.275,
        "flow.velocity": [{"median": 0.05, "factor": 1.5}],
        "transport.diffusivity": {"median": 0.1, "factor": 2},
    }
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    whole, tail, inlet = figure.subplots(1, 3)
    for name, zone in (("no storage", None), ("storage", STORAGE)):
        results = timed(name, case.replace(known | {"transport.storage": zone}))
        fit, numbers = results.fit, results.parameters.set_index("key")
        late = fit[fit["time"] >= TAIL]
        share = (late["fitted"] - 0.275).sum() / (late["value"] - 0.275).sum()
        print(
            numbers[["mean", "sd"]],
            f"\nrms residual {np.std(fit['value'] - fit['fitted']):.4f}; {share:.0%} of the tail",
        )
        for axes in (whole, tail):
            axes.plot(fit["time"], fit["fitted"] - 0.275, label=name)
    # A speed with a prior of its own is not doubted a second time.
    speed = {"flow.velocity[0]": numbers.loc["flow.velocity[0]", ["mean", "sd"]].to_dict()}
    fitted = {"transport.storage": STORAGE} | numbers["mean"].to_dict() | speed
    results = timed("the inlet", case.replace(fitted))
    history, total = results.sources, results.total("inlet")
    within = upstream[upstream["time"].between(*total["period"])]
    pulse, measured = history[history["time"] <= 600], upstream[upstream["time"] <= 600]
    wanted = np.interp(pulse["time"], upstream["time"], upstream["value"])
    print(
        f"total {total['mean']:.0f} ({total['lower']:.0f} to {total['upper']:.0f}) against "
        f"{np.trapezoid(within['value'], within['time']):.0f}; the pulse's mean time "
        f"{np.average(pulse['time'], weights=pulse['mean']):.0f} s against "
        f"{np.average(measured['time'], weights=measured['value']):.0f}; its relative error "
        f"{np.linalg.norm(pulse['mean'] - wanted) / np.linalg.norm(wanted):.2f}"
    )
    for axes in (whole, tail):
        axes.plot(fit["time"], fit["value"] - 0.275, "k.", markersize=2, label="readings")
        axes.set(xlabel="time (s)", ylabel="above background (mS/cm)")
    whole.set(title="92 m downstream")
    tail.set(title="The same on a log axis", yscale="log", ylim=(5e-4, 0.5))
    inlet.fill_between(
        pulse["time"], pulse["lower"], pulse["upper"], color="C1", alpha=0.25, label="95% band"
    )
    inlet.plot(pulse["time"], pulse["mean"], "C1", label="posterior mean")
    inlet.plot(measured["time"], measured["value"], "k--", linewidth=1, label="measured")
    inlet.set(
        title="The inlet, from the downstream record", xlabel="time (s)", ylabel="above background (mS/cm)"
    )
    whole.legend()
    inlet.legend()
    if picture:
        figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
