"""Months of one-minute readings from five sensors along a reach, made without the package.

Usage: mpirun -n 2 python validation/long_records.py DAYS FIRST_SEED SEEDS. The last quarter of the seeds
leave the steps out, and the others have hourly ones.

Lengths are in km and times in hours. The readings are a closed-form transfer function times the history, by
FFT. Their background has a season and a slow wander that all sensors share, each sensor drifts by itself, and
the first has a daily cycle. One reading in a thousand is a spike, and each sensor is out for a day in twenty.
"""

import sys
import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import fft, signal

VELOCITY, DIFFUSIVITY, PLACES = 1.0, 0.2, (3.0, 6.0, 9.0, 12.0, 15.0)
BACKGROUND, NOISE, HEIGHT, MINUTE = 20.0, 0.05, 10.0, 1 / 60
KINDS = ("spills", "wrong v and D", "lasting", "working days", "no release")


@dataclass
class Record:
    """`readings` has a column for each sensor. `history` is at its times, and at zero before them."""

    readings: pd.DataFrame
    history: np.ndarray

    def at(self, nodes):
        """The history's means about the nodes."""
        sums, edges = (
            np.cumsum(self.history) * MINUTE,
            np.r_[nodes[0], (nodes[1:] + nodes[:-1]) / 2, nodes[-1]],
        )
        return np.diff(np.interp(edges, MINUTE * (np.arange(len(sums)) + 0.5), sums)) / np.diff(edges)


def physics(days):
    """The tables of the case that a user would write."""
    sensors = pd.DataFrame({"sensor": [f"s{at}" for at in range(len(PLACES))], "x": PLACES})
    return {
        "domain": {"box": [[0], [20]], "cell_size": 0.05},
        "flow": {"kind": "uniform", "velocity": [VELOCITY]},
        "transport": {"diffusivity": DIFFUSIVITY},
        "time": {"end": 24 * days, "steps": 24 * days},
        "sources": {"s": {"boundary": "left"}},
        "sensors": {"path": sensors},
    }


def wander(count, length, rng):
    """An Ornstein–Uhlenbeck process of unit sd."""
    kept = np.exp(-MINUTE / length)
    steps = np.sqrt(1 - kept**2) * rng.normal(size=count)
    return signal.lfilter([1], [1, -kept], steps, zi=[rng.normal()])[0]


def release(kind, times, rng):
    history, end = np.zeros(len(times)), times[-1]
    if kind == "lasting":  # under way at the start, mended, and leaking again
        mended, again = rng.uniform(0.2, 0.45) * end, rng.uniform(0.6, 0.8) * end
        on = (times < mended) | (times > again)
        return on * HEIGHT / 2 * np.exp(0.25 * wander(len(times), 30, rng))
    if kind == "working days":
        day = (times // 24).astype(int)
        on = (day % 7 < 5) & (np.abs(times % 24 - 12.5) < 4.2)
        return on * rng.uniform(0.3, 1, day[-1] + 1)[day] * HEIGHT
    for start in rng.uniform(0, end - 60, round(end / 24 / 7) * (kind != "no release")):
        age, length = (times - start).clip(-1, 400), rng.uniform(3, 14)
        shapes = np.exp(-8 * (age / length - 1.2) ** 2), age < length, np.exp(-age / length * 2)
        history += HEIGHT * 10 ** rng.uniform(-1, 0) * (age > 0) * shapes[rng.integers(3)]
    return history


def transported(history, place, v=VELOCITY, d=DIFFUSIVITY):
    size = fft.next_fast_len(len(history) + 6000, real=True)
    s = 2j * np.pi * fft.rfftfreq(size, MINUTE)
    transfer = np.exp(place * (v - np.sqrt(v**2 + 4 * d * s)) / (2 * d))
    return fft.irfft(transfer * fft.rfft(history, size), size)[: len(history)]


def record(kind, days, seed):
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    times = np.arange(days * 1440 + 1) * MINUTE
    history, v, d, count = release(kind, times, rng), VELOCITY, DIFFUSIVITY, len(times)
    if kind == "wrong v and D":
        v, d = v * rng.choice([0.88, 1.12]), d * rng.choice([0.6, 1.6])
    shared = 2 * np.sin(2 * np.pi * (times / 8760 + rng.random())) + 0.2 * wander(count, 500, rng)
    readings = {"time": times}
    for at, place in enumerate(PLACES):
        values = (1 + 0.02 * rng.normal()) * transported(history, place, v, d)
        values += BACKGROUND + shared + 0.1 * wander(count, 500, rng) + NOISE * rng.normal(size=count)
        values += 0.1 * np.sin(2 * np.pi * times / 24) * (at == 0)
        values += (rng.random(count) < 0.001) * rng.uniform(2, 15, count)
        for start in rng.uniform(0, times[-1], days // 20):
            values[(times > start) & (times < start + 24)] = np.nan
        readings[f"s{at}"] = values.round(4)
    return Record(pd.DataFrame(readings).iloc[1:], history)


def scored(kind, days, seed, hourly):
    """One run's figures, with no allowance for the accuracy that no reading can reveal."""
    from mpi4py import MPI

    import adr_inverse as adr

    made, started = record(kind, days, seed), time.perf_counter()
    case = adr.Case(**physics(days), readings={"path": made.readings, "accuracy": 0})
    results = adr.run(case if hourly else case.replace({"time.steps": None}), comm=MPI.COMM_SELF)
    total, table = results.total("s"), results.sources
    nodes = table["time"].to_numpy()
    truth, within = made.at(nodes), (nodes >= total["period"][0]) & (nodes <= total["period"][1])
    true_total, on = np.trapezoid(truth[within], nodes[within]), within & (truth > 0.02 * HEIGHT)
    held = (table["lower"] <= truth) & (truth <= table["upper"])
    return {
        "kind": kind,
        "hourly": hourly,
        "true total": true_total,
        **{key: total[key] for key in ("mean", "lower", "upper", "probability")},
        "covered": total["lower"] <= true_total <= total["upper"],
        "history's error": np.linalg.norm((table["mean"] - truth)[within])
        / (np.linalg.norm(truth) or np.nan),
        "band while on": held[on].mean(),
        "converged": not any("Do not rely" in text for text in results.warnings),
        "seconds": time.perf_counter() - started,
    }


if __name__ == "__main__":
    from adr_inverse.parallel import Team

    days, first, count = map(int, sys.argv[1:])
    tasks = [
        (kind, days, seed, seed < first + 0.75 * count)
        for seed in range(first, first + count)
        for kind in KINDS
    ]
    found = pd.DataFrame((team := Team()).spread(lambda task: scored(*task), tasks))
    if team.rank == 0:
        found["error"] = (found["mean"] / found["true total"] - 1).abs()
        found["width"] = (found["upper"] - found["lower"]) / found["true total"]
        rules = dict.fromkeys(["covered", "converged"], "sum") | {"probability": "max"}
        rules |= dict.fromkeys(["error", "width", "history's error", "band while on", "seconds"], "median")
        for table in (found, found.groupby(["hourly", "kind"], sort=False).agg(rules | {"mean": "size"})):
            print(table.to_string(float_format="{:.4g}".format))
