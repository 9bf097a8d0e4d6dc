"""Check a posterior against its chains and its readings, and say in words what is wrong with it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..arrays import Array, groups, rms
from ..bayes import verdict
from ..design import Projection
from ..inference.convergence import HISTORY_R_HAT, Mixing
from ..inference.emulator import WORST_ERROR
from ..inference.errors import DISPERSION, SPEED, STAY, STORAGE, estimates_background
from ..inference.formulation import Formulation
from ..inference.posterior import Fit, Posterior
from ..site import Site
from .summaries import stacked, stretches, summary

MOST_LISTED = 5
MOST_ROWS = 30
BLIND_SPOT = 100.0
EDGE = 0.02  # of a search's box
GROSS = 10.0  # sds
POOR_PREDICTION = 2.0
WANDERED = 10.0  # sds of the noise
NOTABLE = {SPEED: ("speed", 1.02), DISPERSION: ("dispersion", 1.15)}  # factors, beyond which they are named


@dataclass
class Findings:
    """Each check adds to the `warnings`, the `notes` and the `figures` of summary.json."""

    site: Site
    form: Formulation
    posterior: Posterior
    fit: Fit
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)
    unconstrained: dict[str, list[tuple[float, float]]] = field(default_factory=dict)

    def when(self, *times: float) -> str:
        return " to ".join(map(self.site.clock.label, times))

    def convergence(self, numbers: dict[str, Array]) -> Mixing:
        """Judges the draws that posterior.nc holds. Returns the uncertain numbers' figures."""
        posterior, names, reasons = self.posterior, self.form.maps.sources, []
        physical = Mixing.of(np.stack([*numbers.values()], axis=-1) if numbers else posterior.numbers)
        self.figures |= posterior.diagnostics
        if self.form.is_gaussian:
            return physical
        totals, nodes = Mixing.of(posterior.totals), Mixing.of(posterior.histories, with_ess=False).r_hat
        draws = posterior.histories.shape[0] * posterior.histories.shape[1]
        judged = [([*numbers], physical), ([f"the total of '{name}'" for name in names], totals)]
        if posterior.search:
            sought = Mixing.of(posterior.search.monitored)
            parts = ["total", *"xyz"[: posterior.search.cells.shape[1]]]
            found = [f"found {at + 1}" for at in range(len(posterior.search.found))]
            judged.append(([f"the {part} of '{name}'" for name in found for part in parts], sought))
            self.figures |= {
                "search_r_hat": np.nanmax([1, *sought.r_hat]),
                "search_ess": np.nanmin([draws, *sought.ess]),
            }
        for labels, own in judged:
            reasons += [
                f"{labels[at]} has R-hat {own.r_hat[at]:.2f} and {own.ess[at]:.0f} effective samples"
                for at in np.flatnonzero(own.failures())
            ]
        remedy = (
            "Do not rely on it" if reasons else "The totals have, but that part of the band is only rough"
        )
        nodes = np.nan_to_num(nodes, nan=1.0).reshape(len(names), len(self.site.clock.nodes))
        reasons += [
            f"the history of '{name}' has R-hat {own.max():.2f} at "
            f"{self.when(self.site.clock.nodes[own.argmax()])}"
            for name, own in zip(names, nodes, strict=True)
            if own.max() > HISTORY_R_HAT
        ]
        if (error := posterior.diagnostics.get("reduced_model_error", 0)) > WORST_ERROR:
            reasons, remedy = (
                [f"the reduced model's log-likelihood is off by {error:.2g}", *reasons],
                "Do not rely on it",
            )
        if reasons:
            listed = "; ".join(reasons[:MOST_LISTED])
            self.warnings.append(f"The run has not converged: {listed}. {remedy}. Raise inference.samples.")
        self.figures |= {
            "draws": draws,
            "r_hat": dict(zip(names, totals.r_hat, strict=True)),
            "ess": dict(zip(names, totals.ess, strict=True)),
            "history_r_hat": dict(zip(names, nodes.max(1), strict=True)),
        }
        return physical

    def sources(self, histories: pd.DataFrame) -> None:
        for at, name in enumerate(self.form.maps.sources):
            nodes, counted = self.site.clock.nodes, self.posterior.periods.weights[at] > 0
            blind = self._blind(at)
            self.unconstrained[name] = stretches(nodes, blind)
            if not self.form.seen[at]:
                self.warnings.append(
                    f"No sensor sees '{name}', so it has no history and no total. Check the flow's direction"
                    f"{' and whether it was on only in calms' * bool(self.site.weather)}, or add a sensor "
                    "downstream of it."
                )
            elif periods := stretches(nodes, blind & counted):
                self.warnings.append(
                    f"The readings do not constrain '{name}' from "
                    f"{', '.join(self.when(*period) for period in periods[:MOST_LISTED])}. There the "
                    "history, and its share of the total, follow the prior."
                )
            own = histories[histories["source"] == name]
            negative = own[own["upper"] < 0]
            if own["mean"].sum() > 0 and negative["mean"].min() <= -0.2 * own["mean"].max():
                self.warnings.append(
                    f"The history of '{name}' swings below zero near "
                    f"{self.when(negative['time'][negative['mean'].idxmin()])}. If it cannot be negative, "
                    "the model is wrong there and so is the history's shape: set nonnegative = true."
                )

    def wander(self) -> None:
        """Of a long record's background, if it is large beside the noise and the releases."""
        fit = self.fit
        if fit.floors is None or "readings.background.sd" not in fit.estimates:
            return
        low, high = np.quantile(level := fit.floors[0], [0.01, 0.99])
        if high - low > max(WANDERED * np.median(fit.sd), 0.1 * np.ptp(fit.fitted - level)):
            self.warnings.append(
                f"The background is taken to wander between {low:.4g} and {high:.4g}. A release that "
                "changed as slowly would read the same, and is not in the totals. If there may be one, add "
                "a sensor upstream of the sources, or state readings.background."
            )

    def search(self) -> None:
        search, asked = self.posterior.search, self.site.case.search
        if not (search and asked):
            return
        lower, upper = np.array(asked.corners)
        for number, own in enumerate(search.found, 1):
            places = own.places[~np.isnan(own.places[..., 0])][:, :2]
            gaps = np.minimum(places - lower[:2], upper[:2] - places) / (upper - lower + 1e-300)[:2]
            if np.mean(((gaps < EDGE) & (upper > lower)[:2]).any(1)) > 0.6:
                self.warnings.append(
                    f"'found {number}' lies at the edge of search.box, so the source may be outside it, and "
                    "the others may then be wrong too. Enlarge the box."
                )
        if len(lower) == 3 and lower[2] == upper[2] and search.found:
            self.notes.append(
                f"The search takes its sources to be at z = {lower[2]:g}, and their rates depend on that. "
                "If it is not known, give search.box a range of z."
            )
        if np.mean(search.counts == asked.most) > 0.05 and asked.most > 1:
            self.warnings.append(
                f"The search found as many sources as it may, {asked.most}. Raise search.most."
            )
        if (
            share := np.mean(search.smallest > BLIND_SPOT * np.quantile(search.smallest, 0.1, method="lower"))
        ) > 0.02:
            self.notes.append(
                f"In {share:.0%} of the search's box a leak would have to be over {BLIND_SPOT:g} times "
                "larger to show than where the sensors see best. search.csv has the smallest for each "
                "place."
            )

    def _blind(self, at: int) -> Array:
        """The nodes that the readings barely feel, or at which a Matérn prior is hardly narrowed."""
        blind = ~self.posterior.periods.visible[at] | self.fit.checks.unnarrowed[at]
        return blind & (self.form.on[at] > 0) & (not (self.form.sources[at].constant and self.form.seen[at]))

    @cached_property
    def table(self) -> pd.DataFrame:
        """A non-detect has a residual only if the fit is above its limit."""
        own, fit = self.form.observations, self.fit
        residual = (own.value - fit.fitted) / fit.sd
        columns = {
            "sensor": own.sensor,
            "time": own.time,
            "value": own.value,
            "fitted": fit.fitted,
            "sd": fit.sd,
        }
        columns["residual"] = np.where(own.censored, np.minimum(residual, 0), residual)
        return pd.DataFrame(columns | ({"censored": own.censored} if own.censored.any() else {}))

    @cached_property
    def outliers(self) -> pd.DataFrame:
        """A fully stated case allows for none, so there they are the readings too far out for its noise."""
        chance, lines = self.fit.outlier, self.form.observations.line
        far = (
            np.abs(self.fit.checks.white) > -ndtri(0.001 / len(chance)) if self.form.stated else chance > 0.5
        )
        if self.site.weather:  # turbulence has heavy tails, which are no fault of the readings
            far = far & (self.table["residual"].abs().to_numpy() > GROSS)
        rows = {
            "row": np.nan if lines is None else lines,
            "probability": np.nan if self.form.stated else chance,
        }
        table = self.table.assign(**rows)[["row", "sensor", "time", "value", "residual", "probability"]]
        spikes = [] if self.site.spikes is None else [self.site.spikes]
        return stacked([table[far], *spikes]).sort_values("row", kind="stable", ignore_index=True)

    @cached_property
    def _ordinary(self) -> Array:
        return (self.fit.outlier <= 0.5) & ~self.form.observations.censored

    @cached_property
    def sensors(self) -> pd.DataFrame:
        rows, residuals = [], self.table["residual"].to_numpy()
        for name, own in groups(self.form.observations.sensor).items():
            plain, left_out = (
                residuals[own][self._ordinary[own]],
                np.sqrt(self.fit.checks.left_out[own].mean()),
            )
            correlation = plain[1:] @ plain[:-1] / (plain @ plain or 1) if len(plain) > 2 else np.nan
            rows.append((name, len(own), rms(plain) if len(plain) else np.nan, correlation, left_out))
        return pd.DataFrame(rows, columns=["sensor", "readings", "rms", "correlation", "left_out"])

    def residuals(self) -> None:
        table, sensors = self.table[self._ordinary], self.sensors
        if len(table):
            self._wrong_initial_state()
            size = rms(table["residual"])
            text = (
                f"The residuals are {size:,.2f} times the noise, and neighbouring ones have a correlation of "
                f"{np.average(sensors['correlation'].fillna(0), weights=sensors['readings']):.2f}."
            )
            if size**2 <= 1 + 5 * np.sqrt(2 / len(table)):
                self.notes.append(text)
            elif self.site.weather and self.form.errors:
                self.warnings.append(
                    f"The model does not explain the readings. {text} {self._worst_misfit(table)} Check the "
                    "wind's direction, which is where it comes from, and add [search] in case a source is "
                    "missing."
                )
            elif self.form.errors:
                self.warnings.append(
                    f"The model does not explain the readings. {text} {self._worst_misfit(table)} This is "
                    "treated as a discrepancy, which widens the intervals."
                )
            else:
                self.warnings.append(
                    f"{text} The stated noise is too small, or the model is wrong, so the intervals are too "
                    "narrow. Set inference.discrepancy = true."
                )
        if len(self.outliers):
            listed = [
                ("" if np.isnan(row) else f"row {row:.0f}, ") + f"'{sensor}' at {self.when(time)}"
                for row, sensor, time in self.outliers[["row", "sensor", "time"]].to_numpy()[:MOST_ROWS]
            ]
            effect = "Remove any that are faulty" if self.form.stated else "They count for next to nothing"
            self.warnings.append(
                f"{len(self.outliers)} of the readings stand out from the rest as outliers: "
                f"{'; '.join(listed)}{', and more in summary.json' * (len(self.outliers) > MOST_ROWS)}. "
                f"{effect}."
            )
        poor = sensors[
            sensors["left_out"] ** 2 > np.maximum(POOR_PREDICTION**2, 1 + 12 / sensors["readings"])
        ]
        if len(sensors) > 1 and len(poor):
            names = ", ".join(f"'{name}'" for name in poor.nlargest(MOST_LISTED, "left_out")["sensor"])
            self.warnings.append(
                f"The other sensors do not predict {names}: left out, the error is up to "
                f"{poor['left_out'].max():.2g} times what is expected. Check position and calibration, or "
                "set readings.offsets = true."
            )

    def _worst_misfit(self, table: pd.DataFrame) -> str:
        name = (table["residual"] ** 2).groupby(table["sensor"]).sum().idxmax()
        own = table[table["sensor"] == name]
        squares = np.cumsum(own["residual"].to_numpy() ** 2)
        middle = own["time"].to_numpy()[np.searchsorted(squares / squares[-1], [0.1, 0.9])]
        return f"The misfit is largest at '{name}', from {self.when(*middle)}."

    def _wrong_initial_state(self) -> None:
        """For a state declared known: whether a background that it rules out shows in the readings."""
        case, linear, fit = self.site.case, self.fit.linear, self.fit
        if case.initial.known is None or estimates_background(case) or not self.form.maps.background.any():
            return
        if self.form.errors:  # the sensors' offsets have taken it up
            level = float(np.median(fit.baseline))
            plain = np.mean(fit.baseline * np.sign(level) > 3 * fit.sd) > 0.9
        else:
            column = linear.whiten(self.form.maps.background)
            precision = max(column @ column - np.sum((column @ linear.reach) ** 2), 1e-9 * column @ column)
            level = column @ linear.whiten(linear.values - linear.fitted) / precision
            plain = level**2 * precision > 30
        if plain:
            self.warnings.append(
                "The initial state is probably not what initial.known says: the readings fit far better "
                f"with a background of about {level:.3g}. Remove initial.known to have it estimated."
            )

    def model_error(self, ideal: Array | None) -> None:
        """`ideal` is the source map of the operator that a stencil approximates."""
        case, maps, fit = self.site.case, self.form.maps, self.fit
        histories = self.posterior.histories.mean((0, 1))
        for key, (word, factor) in NOTABLE.items():
            if key in fit.estimates:
                _, _, low, high = (value[0] for value in summary(fit.estimates[key]).values())
                if low > factor or high < 1 / factor:
                    self.warnings.append(
                        f"The readings show {low:.3g} to {high:.3g} times the stated {word}. The results "
                        "allow for that."
                    )
        self._storage()
        if fit.mesh_error is not None:
            ratio = self.figures["discretisation_error"] = rms(fit.mesh_error / fit.sd)
            text = f"The mesh's discretisation error is about {ratio:.2g} times the noise."
            if ratio > 1:
                self.warnings.append(f"{text} Refine the mesh, or set domain.degree = 2.")
            else:
                self.notes.append(text)
        elif (
            self.site.maps is None
            and not self.site.weather
            and case.sensors.operator == "point"
            and not case.model_error
            and len(histories)
        ):
            self.notes.append(
                "The discretisation error was not estimated, since that would cost more than the run. "
                "Repeat it on a finer mesh to check."
            )
        if (
            len(histories)
            and self.form.is_gaussian
            and fit.linear.error.factor.size
            and not estimates_background(case)
        ):
            self.notes += verdict(fit.linear.problem).sentences
        if (stencil := self.site.stencil) and ideal is not None:
            # Noise falls as 1/spacing², and truncation error grows as spacing².
            noise, leak = float(np.median(fit.sd)), rms(fit.linear.error.sd)
            truncation = np.hypot(rms((maps.source_map - ideal) @ histories), leak)
            best = stencil.spacing * np.clip(noise / (truncation or noise), 1e-4, 1e4) ** 0.25
            self.notes.append(
                f"At a spacing of {stencil.spacing:.3g} and a lag of {stencil.lag:.3g}, the stencil's noise "
                f"is {noise:.2g} and its truncation error {truncation:.2g}; both are in the intervals. At "
                f"this noise level they balance at a spacing of about {best:.2g}."
            )

    def _storage(self) -> None:
        site, estimates = self.site, self.fit.estimates
        if STORAGE not in estimates or np.mean(np.asarray(estimates[STORAGE]) > 0) <= 0.99:
            return
        # The estimate counts stays per time of travel, which sorption lengthens.
        nominal = site.nominal()
        slowing = np.mean(nominal.coefficient("transport.retardation")) if site.domain else 1.0
        exchange, stay = slowing * np.asarray(estimates[STORAGE]), np.asarray(estimates[STAY])
        numbers = f"ratio = {np.median(exchange * stay):.2g}, exchange = {np.median(exchange):.2g}"
        stated = site.case.transport and site.case.transport.storage
        remedy = (
            "Give its numbers priors"
            if stated
            else f"Try transport.storage = {{ {numbers} }}, or priors near those"
        )
        self.notes.append(
            f"The curves have the tails of a storage zone. The results allow for that. {remedy}."
        )

    def projection(self, projection: Projection) -> pd.DataFrame:
        """Returns what each number of directions would cost."""
        self.figures |= {
            "directions_removed": projection.directions,
            "bias_left": projection.bias_left,
            "information_lost": projection.information_lost,
        }
        self.notes.append(
            f"The projection removes {projection.directions} directions and "
            f"{projection.information_lost:.0%} of the information. The bias left is "
            f"{projection.bias_left:.2g} of the posterior sd."
        )
        if not projection.useful:
            self.warnings.append(
                "Nothing useful is left after the projection: the model error can mimic all that the "
                "sources do. Use the marginal method, or other sensors."
            )
        table = pd.DataFrame(projection.trade_off)
        return table.assign(chosen=table["directions"] == projection.directions)
