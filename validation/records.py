"""Records with the flaws of real ones, made without the package.

The readings come from closed-form transfer functions, inverted by FFT on a time grid forty times finer than
the histories' nodes. The reach is a half line below an inlet; the plume is an unbounded plane.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

END, STEPS, BACKGROUND, NOISE, HEIGHT = 200.0, 100, 20.0, 0.05, 10.0
TIMES = np.arange(1.0, END + 1)
FINE = np.arange(16384) * 0.05
VELOCITY, DIFFUSIVITY = 1.0, 0.8
SOURCE, WIDTH, STRENGTH = (15.0, 25.0), 1.5, 12.0
SENSORS = {"reach": [(15.0,), (35.0,)], "plume": [(30.0, 25.0), (40.0, 30.0), (50.0, 22.0)]}
FLAWS = (
    "none",
    "spikes",
    "proportional noise",
    "drift",
    "gains",
    "wrong v and D",
    "storage",
    "second pulse",
    "steps",
    "decaying leak",
    "rough",
    "flushed background",
    "sawtooth",
    "pulse train",
    "laboratory",
    "one logger",
    "no release",
)


@dataclass
class Record:
    """`history` is on the grid `FINE`. `changes` are the keys that the flaw alters in the case."""

    readings: pd.DataFrame
    history: np.ndarray
    changes: dict


def physics(site):
    """The tables of the case that a user would write."""
    common = {"transport": {"diffusivity": DIFFUSIVITY}, "time": {"end": END, "steps": STEPS}}
    sensors = pd.DataFrame(SENSORS[site], columns=list("xy")[: len(SENSORS[site][0])])
    common["sensors"] = {"path": sensors.assign(sensor=[f"s{at}" for at in range(len(sensors))])}
    if site == "reach":
        return common | {
            "domain": {"box": [[0], [70]], "cell_size": 0.25},
            "flow": {"kind": "uniform", "velocity": [VELOCITY]},
            "sources": {"s": {"boundary": "left"}},
        }
    return common | {
        "domain": {"box": [[0, 0], [70, 50]], "cell_size": 1.0},
        "flow": {"kind": "uniform", "velocity": [VELOCITY, 0]},
        "sources": {"s": {"centre": list(SOURCE), "width": WIDTH, "strength": STRENGTH}},
    }


def transported(site, place, history, v, d, storage=None):
    """The concentration at `place` at `TIMES`."""
    damping = 8 / FINE[-1]
    s = damping + 2j * np.pi * np.fft.rfftfreq(len(FINE), FINE[1])
    if storage:
        ratio, exchange = storage
        s = s + exchange * s / (s + exchange / ratio)
    root = np.sqrt(v**2 + 4 * d * s) / (2 * d)
    if site != "plume":
        transfer = np.exp(place[0] * (v / (2 * d) - root))
        transfer *= v / (v / 2 + d * root) if site == "inflow" else 1
    else:
        # A Gaussian footprint is a point release made earlier and upstream.
        age = WIDTH**2 / (2 * d)
        along, across = place[0] - SOURCE[0] + v * age, place[1] - SOURCE[1]
        distance = np.hypot(along, across)
        exponent = np.where(np.abs(s) < 8, along * v / (2 * d) - distance * root + s * age, -np.inf)
        transfer = STRENGTH * special.kve(0, distance * root) * np.exp(exponent) / (2 * np.pi * d)
    weight = np.exp(-damping * FINE)
    return np.interp(TIMES, FINE, np.fft.irfft(transfer * np.fft.rfft(history * weight)) / weight)


def wander(times, length, rng):
    """An Ornstein–Uhlenbeck process of unit sd."""
    return np.linalg.cholesky(np.exp(-np.abs(times[:, None] - times) / length)) @ rng.normal(size=len(times))


def release(flaw, rng):
    centre, sd, start = rng.uniform(40, 90), rng.uniform(3, 9), rng.uniform(20, 60)
    pulse, age = HEIGHT * np.exp(-0.5 * ((FINE - centre) / sd) ** 2), FINE - start
    if flaw == "second pulse":
        return pulse + 0.1 * np.interp(FINE - rng.uniform(35, 55), FINE, pulse)
    if flaw == "steps":
        edges = start + np.cumsum(np.r_[0, rng.uniform(12, 35, 3)])
        return np.array([0, HEIGHT, 0, HEIGHT * rng.uniform(0.3, 1), 0])[np.searchsorted(edges, FINE)]
    if flaw == "decaying leak":
        return HEIGHT * np.exp(-np.abs(age) / rng.uniform(10, 30)) * (age > 0)
    if flaw == "rough":
        return (age > 0) * HEIGHT / 2 * np.exp(0.35 * np.interp(FINE, TIMES, wander(TIMES, 15, rng)))
    if flaw == "sawtooth":
        tooth = rng.uniform(20, 35)
        return HEIGHT * (age / tooth % 1) * ((age > 0) & (age < 3 * tooth))
    if flaw == "pulse train":
        centres = start + rng.uniform(14, 22) * np.arange(5)
        return np.exp(-0.5 * ((FINE[:, None] - centres) / 3) ** 2) @ rng.uniform(3, HEIGHT, 5)
    return pulse * (flaw != "no release")


def record(site, flaw, seed):
    rng = np.random.default_rng([seed, FLAWS.index(flaw)])
    history, v, d, changes = release(flaw, rng) * (FINE <= END), VELOCITY, DIFFUSIVITY, {}
    if flaw in ("wrong v and D", "one logger"):
        v, d = v * rng.choice([0.88, 1.12]), d * rng.choice([0.6, 1.6])
    places = SENSORS[site][-1:] if flaw == "one logger" else SENSORS[site]
    storage = (0.3, 0.03) if flaw == "storage" else None
    signal = np.array([transported(site, place, history, v, d, storage) for place in places])
    values = signal + NOISE * rng.normal(size=signal.shape)
    if flaw == "spikes":
        values += (rng.random(signal.shape) < 0.03) * rng.uniform(2, 15, signal.shape)
    if flaw == "proportional noise":
        values += 0.15 * signal * rng.normal(size=signal.shape)
    if flaw == "drift":
        steps = rng.normal(size=signal.shape) / np.sqrt(len(TIMES))
        values += 0.3 * (
            np.cumsum(steps, axis=1) + np.sin(TIMES / 40 + rng.uniform(0, 6.3, (len(places), 1)))
        )
    if flaw == "gains":
        values += 0.05 * signal * rng.normal(size=(len(places), 1))
    if flaw == "flushed background":
        # Clean water comes in through the left side, in the plume as in the reach.
        inlet = "reach" if site == "reach" else "inflow"
        values -= [BACKGROUND * transported(inlet, place, np.ones(len(FINE)), v, d) for place in places]
    if flaw == "one logger":
        changes["flow.velocity[0]"] = {"median": VELOCITY, "factor": 1.15}
        changes["transport.diffusivity"] = {"median": DIFFUSIVITY, "factor": 1.7}
    sensors = np.repeat([f"s{SENSORS[site].index(place)}" for place in places], len(TIMES))
    readings = pd.DataFrame({"sensor": sensors, "time": np.tile(TIMES, len(places))})
    if flaw == "laboratory":
        # Grab samples with no background, 15% error and a detection limit.
        found = (signal * np.exp(0.15 * rng.normal(size=signal.shape) - 0.15**2 / 2)).ravel()
        readings["value"] = np.where(found < 0.2, "<0.2", found.astype(str))
        return Record(readings[readings["time"] % 4 == 0], history, changes)
    return Record(readings.assign(value=BACKGROUND + values.ravel()), history, changes)
