"""Searches on seeded synthetic sites with 0 to 3 visible sources, whose readings other solvers make.

Usage: leaks.py [SITES OF EACH KIND] [FIRST SEED] [KINDS]
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from scipy.linalg import solve_banded
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter

import adr_inverse as adr

PPM = 1e6 / (0.6785 * 3600)  # per kg/h in 1 m³/s, for methane at 15 °C
APART = 12.0  # m between two sources, at least
VISIBLE = 10.0  # times the noise's floor, at two sensors or more


def wandering(rng, count, steps):
    """An Ornstein–Uhlenbeck series with an sd of one."""
    keep = np.exp(-1 / steps)
    return lfilter([np.sqrt(1 - keep**2)], [1, -keep], rng.normal(size=count), zi=[keep * rng.normal()])[0]


def wind_profile(z, roughness, inverse):
    def psi(ratio):
        x = (1 - 16 * np.minimum(ratio, 0)) ** 0.25
        return (
            np.log((1 + x) ** 2 * (1 + x * x) / 8) - 2 * np.arctan(x) + np.pi / 2 - 5 * np.maximum(ratio, 0)
        )

    return (np.log(z / roughness) - psi(z * inverse) + psi(roughness * inverse)) / 0.4


def crosswind(roughness, inverse, schmidt, source, height):
    """u* C / Q as a function of the distance, by finite volumes and implicit steps."""
    faces = np.geomspace(roughness, 300, 401)
    z, inner, distances = np.sqrt(faces[1:] * faces[:-1]), faces[1:-1], np.geomspace(1e-3, 400, 1500)
    shear = 1 + 5 * inner * inverse if inverse > 0 else (1 - 16 * inner * inverse) ** -0.5
    passing, flux = (
        0.4 * inner / (schmidt * shear * np.diff(z)),
        wind_profile(z, roughness, inverse) * np.diff(faces),
    )
    bands = np.array([np.r_[0, -passing], np.r_[0, passing] + np.r_[passing, 0], np.r_[-passing, 0]])
    state, found = np.maximum(1 - np.abs(np.log(z / source) / np.log(z[1] / z[0])), 0) / flux, []
    for step in np.diff(distances, prepend=0):
        state = solve_banded((1, 1), step * bands + np.outer([0, 1, 0], flux), flux * state)
        found.append(np.interp(height, z, state))
    return lambda x: np.interp(x, distances, found, left=0)


def visible_sources(rng, count, box, signal, floor):
    """`signal` gives a place's readings, (sensors, times), and its total."""
    found = []
    while len(found) < count:
        readings, total = signal(place := rng.uniform(*box))
        seen = np.sum(np.sort(readings, axis=1)[:, -5] > VISIBLE * floor) >= 2
        if seen and all(np.linalg.norm(place - other) > APART for other, _, _ in found):
            found.append((place, readings, total))
    return found


def table(values, times):
    return {"time": times} | {f"s{at + 1}": own for at, own in enumerate(values)}


def air_site(seed, count=None, minutes=240):
    """Constant leaks among eight point sensors on a fence. Odd seeds' winds have only speed and direction."""
    rng, box, floor = np.random.default_rng([1, seed]), [[0, 0], [80, 60]], 0.03
    roughness, inverse = 0.03 * 2 ** rng.normal(), rng.uniform(-0.05, 0.02)
    curve = crosswind(roughness, inverse, 0.8 * 1.2 ** rng.normal(), 1.0, 2.0)
    speed, sd_theta = (
        3.5 * np.exp(0.2 * wandering(rng, minutes, 60)),
        14 * np.exp(0.2 * rng.normal(size=minutes)),
    )
    direction = rng.uniform(0, 360) + np.linspace(0, 300, minutes) + 25 * wandering(rng, minutes, 8)
    friction, spread = speed / wind_profile(2.0, roughness, inverse), 0.8 * 1.25 ** rng.normal()
    heading = np.radians(direction + 180 + 3 * rng.normal() + 5 * rng.normal(size=minutes))
    angles = np.radians(45 * np.arange(8) + rng.uniform(-10, 10, 8))
    sensors = np.array([40, 30]) + np.column_stack([55 * np.sin(angles), 45 * np.cos(angles)])

    def signal(place):
        (east, north), rate = (sensors - place).T[..., None], 2 ** rng.uniform(-1.5, 1.5)
        x, y = (
            east * np.sin(heading) + north * np.cos(heading),
            east * np.cos(heading) - north * np.sin(heading),
        )
        sd = np.hypot(0.6, spread * np.radians(sd_theta) * x)
        across = np.exp(-0.5 * (y / sd) ** 2) / (sd * np.sqrt(2 * np.pi))
        return PPM * rate * curve(x) * across / friction, rate * minutes / 60

    sources = visible_sources(rng, seed // 2 % 4 if count is None else count, box, signal, floor)
    eddies = (
        0.15 * rng.normal(size=minutes)
        + 0.1 * wandering(rng, minutes, 10)
        + 0.2 * rng.normal(size=(8, minutes))
    )
    values = (
        sum(own for _, own, _ in sources) * np.exp(eddies - eddies.var() / 2) * rng.normal(1, 0.03, (8, 1))
    )
    values += 1.9 + 0.1 * rng.normal(size=(8, 1)) + 0.04 * wandering(rng, minutes, 60)
    values += floor * rng.standard_t(6, values.shape)
    times = 60.0 * np.arange(1, minutes + 1)
    wind = {
        "time": times,
        "speed": speed * np.exp(0.1 * rng.normal(size=minutes)),
        "direction": direction % 360,
    }
    wind |= (
        {}
        if seed % 2
        else {"sd_theta": sd_theta, "ustar": friction, "obukhov": np.full(minutes, 1 / inverse)}
    )
    case = adr.Case(
        units={"concentration": "ppm", "molar_mass": 16.04, "rate": "kg/h"},
        flow={"kind": "surface-layer", "path": wind, "height": 2},
        time={"end": times[-1]},
        sensors={"path": np.column_stack([sensors, np.full(8, 2.0)]), "window": 60},
        readings={"path": table(values, times)},
        search={"box": box, "height": 1, "constant": True},
    )
    return case, sources


def water_site(seed, count=None, changing=False):
    """Pulses above two rows of wells. The stated speed is a few per cent off, and the dispersion a fifth."""
    rng, box, floor = np.random.default_rng([2, seed]), [[15, 15], [55, 45]], 2e-3
    speed, diffusivity, fine = (
        0.5 * np.exp(0.03 * rng.normal()),
        0.6 * 1.2 ** rng.normal(),
        np.arange(0.5, 300),
    )
    across = 0.15 * changing * np.sin(fine / 30 + rng.uniform(0, 6))
    track = np.cumsum(speed * np.column_stack([np.ones(len(fine)), across / 0.5]), axis=0)
    wells = np.array([(x, y) for x in (62, 80) for y in (14, 22, 30, 38, 46)]) + rng.uniform(-2, 2, (10, 2))
    times = np.arange(8.0, 300, 8)
    lags, moved = (
        times[:, None] - fine,
        (track[times.astype(int) - 1] + track[times.astype(int)])[:, None] / 2 - track,
    )
    variance = 1.5**2 + 2 * diffusivity * lags.clip(0)

    def signal(place):
        history = 2 ** rng.uniform(-1, 1) * np.exp(
            -0.5 * ((fine - rng.uniform(30, 110)) / rng.uniform(6, 20)) ** 2
        )
        squares = np.sum(((wells - place)[:, None, None] - moved) ** 2, axis=-1)
        return (lags > 0) * np.exp(-squares / (2 * variance)) / (
            2 * np.pi * variance
        ) @ history, history.sum()

    sources = visible_sources(rng, seed % 4 if count is None else count, box, signal, floor)
    values = sum(own for _, own, _ in sources) * rng.normal(1, 0.02, (10, len(times)))
    values += 0.05 + floor * rng.normal(size=values.shape)
    log = {
        "kind": "log",
        "path": {"time": np.r_[0, fine, 300], "vx": np.full(302, 0.5), "vy": np.pad(across, 1, "edge")},
    }
    case = adr.Case(
        domain={"box": [[0, -12], [100, 72]], "cell_size": 2},
        flow=log if changing else {"kind": "uniform", "velocity": [0.5, 0]},
        transport={"diffusivity": 0.6},
        time={"end": 300, "steps": 60},
        sensors={"path": wells},
        readings={"path": table(values, times), "background": "estimate"},
        initial={"known": 0},
        search={"box": box, "width": 1.5},
    )
    return case, sources


KINDS = {"air": air_site, "water": water_site, "changing": lambda seed: water_site(seed, changing=True)}


def judged(results, sources):
    """Each true source is paired with a found one. One that has none counts as outside its region."""
    places, found = np.reshape([place for place, _, _ in sources], (-1, 2)), results.found
    distances, inside, covered = (
        np.linalg.norm(places[:, None] - found[["x", "y"]].to_numpy(float), axis=2),
        0,
        0,
    )
    pairs = linear_sum_assignment(distances)
    for true, name in zip(pairs[0], found["source"].to_numpy()[pairs[1]], strict=True):
        boxes = results.location[(results.location["source"] == name) & results.location["in_region"]]
        inside += (
            ((boxes[["x", "y"]] - places[true]).abs() <= boxes[["dx", "dy"]].to_numpy() / 2).all(axis=1).any()
        )
        covered += results.total(name)["lower"] <= sources[true][2] <= results.total(name)["upper"]
    row = {"sources": len(sources), "count": results.count.argmax(), "its chance": results.count.max()}
    row |= {
        "inside": inside,
        "covered": covered,
        "metres": np.median(distances[pairs]) if len(pairs[0]) else np.nan,
    }
    return row | {"converged": not any("not converged" in text for text in results.warnings)}


def one_site(kind, seed):
    (case, sources), started = KINDS[kind](seed), time.time()
    results = adr.run(case)
    row = {"kind": kind, "seed": seed} | judged(results, sources)
    row |= {"draws": results.diagnostics["draws"], "seconds": time.time() - started}
    print(*(f"{value:.3g}" if isinstance(value, float) else value for value in row.values()), flush=True)
    return row


def summary(rows):
    empty = rows[rows["sources"] == 0]
    return pd.Series(
        {
            "sites": len(rows),
            "count right": np.mean(rows["count"] == rows["sources"]),
            "regions cover": rows["inside"].sum() / rows["sources"].sum(),
            "totals cover": rows["covered"].sum() / rows["sources"].sum(),
            "empty sites": len(empty),
            "alarms": np.sum((empty["count"] > 0) | (empty["its chance"] < 0.5)),
        }
        | {
            "metres": rows["metres"].median(),
            "converged": rows["converged"].mean(),
            "seconds": rows["seconds"].median(),
        }
    )


if __name__ == "__main__":
    count, first = (int(word) for word in (*sys.argv[1:3], *("52", "0")[len(sys.argv) - 1 :]))
    tasks = [(kind, first + at) for at in range(count) for kind in sys.argv[3:] or ("air", "water")]
    with ProcessPoolExecutor(2) as pool:
        found = pd.DataFrame(pool.map(one_site, *zip(*tasks, strict=True)))
    print(
        pd.concat([found.groupby("kind").apply(summary), summary(found).to_frame("all").T])
        .round(3)
        .to_string()
    )
