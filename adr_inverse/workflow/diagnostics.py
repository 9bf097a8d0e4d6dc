"""Check a fit against the readings, and say in words what is wrong with it."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..arrays import Array, groups, trapezoid_weights
from ..bayes.selection import Fit
from ..bayes.terms import Term
from ..case.clock import Clock
from .inference import Exploration

MOST_LISTED = 5
UNCONSTRAINED_SHARE = 0.7  # of the prior's sd
FAINT = 0.01  # of the largest sensitivity
POOR_PREDICTION = 2.0
DECISIVE_BACKGROUND = 10.0  # log odds


def when(clock: Clock, *times: float) -> str:
    return " to ".join(
        str(clock.dates(np.array([time]))[0].round("s")) if clock.epoch else f"{time:.6g}" for time in times
    )


def fit_table(fit: Fit, names: Array) -> pd.DataFrame:
    readings = fit.hierarchy.readings
    sd = fit.hierarchy.value(readings.scale, fit.scores) * np.sqrt(readings.shape.diagonal())
    columns = {
        "sensor": names,
        "time": readings.time,
        "value": readings.value,
        "fitted": fit.fitted,
        "sd": sd,
    }
    return pd.DataFrame(columns | {"residual": (readings.value - fit.fitted) / sd})


def sensor_table(fit: Fit, table: pd.DataFrame) -> pd.DataFrame:
    """Leaving a sensor out needs no refit: its error is (I − H)⁻¹ r, where H is its block of the hat
    matrix."""
    hierarchy, residuals, names = (
        fit.hierarchy,
        table["residual"].to_numpy(),
        table["sensor"].to_numpy(dtype=str),
    )
    reach = (
        hierarchy.noise(fit.scores).whiten(hierarchy.matrix(fit.scores)[: len(table), hierarchy.columns])
        @ fit.posterior.factor
    )
    rows = []
    for name, own in groups(names).items():
        block, white, plain = reach[own], fit.white_residuals[own], residuals[own]
        if len(own) <= block.shape[1]:
            leverage, vectors = np.linalg.eigh(block @ block.T)
            shares = leverage * (vectors.T @ white) ** 2
        else:
            leverage, vectors = np.linalg.eigh(block.T @ block)
            shares = (vectors.T @ (block.T @ white)) ** 2
        left_out = np.sqrt((white @ white + np.sum(shares / np.maximum(1 - leverage, 1e-9))) / len(own))
        correlation = plain[1:] @ plain[:-1] / (plain @ plain or 1) if len(own) > 2 else np.nan
        rows.append((name, len(own), np.sqrt(np.mean(plain**2)), correlation, left_out))
    return pd.DataFrame(rows, columns=["sensor", "readings", "rms", "correlation", "left_out"])


def residual_findings(
    exploration: Exploration, table: pd.DataFrame, sensors: pd.DataFrame, lines: Array | None, clock: Clock
) -> tuple[list[str], list[str]]:
    fit, residuals = exploration.fit, table["residual"].to_numpy()
    correlation = np.average(sensors["correlation"].fillna(0), weights=sensors["readings"])
    size = (
        f"The residuals are {np.sqrt(np.mean(residuals**2)):,.2f} times the noise, and neighbouring "
        f"ones have a correlation of {correlation:.2f}."
    )
    warnings, notes = [], [size]
    if fit.hierarchy.discrepancy:
        warnings.append(
            f"The model does not explain the readings. {notes.pop()} "
            f"{_worst_misfit(table, clock)} This is treated as a discrepancy, which widens the "
            "intervals."
        )
    elif np.mean(residuals**2) > 1 + 5 * np.sqrt(2 / len(residuals)):
        warnings.append(
            f"{notes.pop()} The stated noise is too small, or the model is wrong, so the "
            "intervals are too narrow."
        )
    white = fit.white_residuals
    large = np.flatnonzero(np.abs(white) > -ndtri(0.001 / len(white)))
    # A spike also shows in the next reading's innovation.
    outliers = [
        at for at in large if not (at - 1 in large and abs(residuals[at]) < abs(residuals[at - 1]) / 2)
    ]
    if outliers:
        worst = sorted(outliers, key=lambda at: -abs(white[at]))[:MOST_LISTED]
        listed = [
            ("" if lines is None else f"row {lines[at]}, ")
            + f"'{table['sensor'].iloc[at]}' at {when(clock, table['time'].iloc[at])}"
            for at in worst
        ]
        warnings.append(
            f"{len(outliers)} of the readings stand out from the rest as outliers: "
            f"{'; '.join(listed)}. Check them, and remove any that are faulty."
        )
    poor = sensors[
        sensors["left_out"] ** 2 > np.maximum(POOR_PREDICTION**2, 1 + 12 / sensors["readings"])
    ].sort_values("left_out", ascending=False)
    if len(sensors) > 1 and len(poor):
        names = ", ".join(f"'{name}'" for name in poor["sensor"][:MOST_LISTED])
        warnings.append(
            f"The other sensors do not predict {names}: left out, the error is up to "
            f"{poor['left_out'].iloc[0]:.2g} times what is expected. Check position and "
            "calibration, or set readings.offsets = true."
        )
    return warnings, notes


def _worst_misfit(table: pd.DataFrame, clock: Clock) -> str:
    """Where the residuals are largest, and in which parts of that sensor's curve they are too large."""
    name = (table["residual"] ** 2).groupby(table["sensor"]).sum().idxmax()
    own = table[table["sensor"] == name]
    times, squares, excess = (
        own["time"].to_numpy(),
        own["residual"].to_numpy() ** 2,
        (own["value"] - own["value"].min()).to_numpy(),
    )
    middle = np.searchsorted(np.cumsum(squares) / squares.sum(), [0.1, 0.9]).clip(max=len(own) - 1)
    text = f"The misfit is largest at '{name}', from {when(clock, *times[middle])}"
    top, order = int(excess.argmax()), np.arange(len(own))
    if len(own) < 12 or max(excess[0], excess[-1]) > excess[top] / 2:
        return text + "."
    active, high = excess > 0.01 * excess[top], excess >= excess[top] / 2
    parts = {"rise": active & ~high & (order < top), "peak": high, "tail": active & ~high & (order > top)}
    missed = [
        part
        for part, rows in parts.items()
        if rows.any() and squares[rows].mean() > 1 + 3 * np.sqrt(2 / rows.sum())
    ]
    return text + (
        f"; its curve's {' and '.join(missed)} {'is' if len(missed) == 1 else 'are'} not explained."
        if missed
        else "."
    )


def wrong_initial_state(plain: Fit, background: Term) -> list[str]:
    """For a state declared known: whether a background that it rules out would explain the readings far
    better."""
    other = Fit.of(replace(plain.hierarchy, nuisance=(*plain.hierarchy.nuisance, background)))
    if other.height < plain.height + DECISIVE_BACKGROUND:
        return []
    return [
        "The initial state is probably not what initial.known says: the readings fit far better "
        f"with a background of about {other.posterior.mean[-1]:.3g}. "
        "Until that is mended the histories are not to be trusted. Remove initial.known to have it estimated."
    ]


def unconstrained_periods(fit: Fit, term: Term) -> list[tuple[float, float]]:
    """Where the readings barely feel the history, or leave its uncertainty near the prior's."""
    hierarchy, nodes = fit.hierarchy, np.array(term.nodes)
    columns = hierarchy.matrix(fit.scores)[: len(hierarchy.readings.value), term.columns]
    sensitivity = np.linalg.norm(hierarchy.noise(fit.scores).whiten(columns), axis=0) / trapezoid_weights(
        nodes
    )
    # Short wiggles are never resolved, so the test is on means over a twentieth of the run.
    window = np.abs(nodes[:, None] - nodes) <= np.ptp(nodes) / 40
    prior = hierarchy.problem(fit.scores).prior.factor[hierarchy.slice_of(term)]
    before, after = (
        np.linalg.norm(window @ factor, axis=1)
        for factor in (prior, fit.posterior.factor[hierarchy.slice_of(term)])
    )
    felt = window @ sensitivity / window.sum(1)
    edges = np.flatnonzero(
        np.diff(np.r_[False, (after > UNCONSTRAINED_SHARE * before) | (felt < FAINT * felt.max()), False])
    )
    return [
        (float(nodes[start]), float(nodes[stop - 1]))
        for start, stop in edges.reshape(-1, 2)
        if stop - start > 1
    ]


def discretisation_findings(error: Array | None, sd: Array) -> tuple[list[str], list[str], float | None]:
    """`error` is the change of the fitted readings under elements of one degree more."""
    if error is None:
        return (
            [],
            [
                "The discretisation error was not estimated, since that would cost more than the "
                "run. Repeat it on a finer mesh to check."
            ],
            None,
        )
    ratio = float(np.sqrt(np.mean((error / sd) ** 2)))
    text = f"The mesh's discretisation error is about {ratio:.2g} times the noise."
    return (
        ([f"{text} Refine the mesh, or set domain.degree = 2."], [], ratio)
        if ratio > 1
        else ([], [text], ratio)
    )


def negative_swings(history: pd.DataFrame, name: str, clock: Clock) -> list[str]:
    """A history that is mostly a release, yet surely negative for a while, is probably absorbing model
    error."""
    negative = history[history["upper"] < 0]
    if negative.empty or history["mean"].sum() <= 0 or negative["mean"].min() > -0.2 * history["mean"].max():
        return []
    return [
        f"The history of '{name}' swings below zero near "
        f"{when(clock, negative['time'][negative['mean'].idxmin()])}. If it cannot be "
        "negative, the model is wrong there and so is the history's shape: set nonnegative = true."
    ]
