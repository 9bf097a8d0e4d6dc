"""The surface layer in each period of a wind record, by Monin–Obukhov similarity. All is in SI units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array
from ..views import Air

KARMAN, GRAVITY = 0.4, 9.81
RUNNING = 1200.0  # seconds, over which speeds and fluxes are averaged: a minute holds too few large eddies
CALM = 0.5  # m/s, below which a plume has no steady direction
LEAST_FRICTION = 0.04  # m/s, below which turbulence is intermittent
MOST_MEANDER = 60.0  # degrees of sd_theta
CALM_MEANS = f"a speed under {CALM} m/s, ustar under {LEAST_FRICTION} m/s, or sd_theta over {MOST_MEANDER:g}°"
DERIVED_ROUGHNESS = (0.002, 0.15)  # m: that of open ground
INVERSE_LENGTHS = (-0.5, 0.2)  # 1/m, beyond which similarity fails near the ground
CROSSWIND = 2.0  # the sd of the crosswind velocity over the friction velocity
STABILITY_PASSES = 4
STABLE = 5.0  # Dyer's (1974) constants
UNSTABLE = 16.0


def profile(height: Any, roughness: Any, inverse_length: Any) -> Any:
    """The wind's speed over the friction velocity."""

    def correction(ratio: Any) -> Any:
        x = (1 - UNSTABLE * np.minimum(ratio, 0)) ** 0.25
        unstable = np.log((1 + x) ** 2 * (1 + x * x) / 8) - 2 * np.arctan(x) + np.pi / 2
        return unstable - STABLE * np.maximum(ratio, 0)

    bend = correction(height * inverse_length) - correction(roughness * inverse_length)
    return (np.log(height / roughness) - bend) / KARMAN


def mixing(height: Any, inverse_length: Any) -> Any:
    """The vertical diffusivity over the friction velocity, at a Schmidt number of one."""
    ratio = height * inverse_length
    return (
        KARMAN * height * np.sqrt(1 - UNSTABLE * np.minimum(ratio, 0)) / (1 + STABLE * np.maximum(ratio, 0))
    )


@dataclass(frozen=True)
class Weather:
    """Each period's start and end on the run's axis, and the `heading` to which the air moves, in radians
    clockwise from +y. `speed`, `friction`, `heat` (the flux) and `inverse_length` are running means. What was
    not measured is NaN."""

    start: Array
    end: Array
    heading: Array
    own_speed: Array
    speed: Array
    sd_theta: Array
    friction: Array
    heat: Array
    inverse_length: Array
    temperature: Array
    pressure: Array

    @classmethod
    def of(cls, wind: pd.DataFrame, seconds: float) -> "Weather":
        """From `read_wind`'s table, in whose times one unit is so many `seconds`."""
        own = {name: wind[name].to_numpy() for name in wind}
        middle, speed = seconds * (own["start"] + own["end"]) / 2, np.hypot(own["vx"], own["vy"])
        first, last = (middle.searchsorted(middle + sign * (RUNNING + 1) / 2) for sign in (-1, 1))

        def running(values: Array) -> Array:
            """Calms are left out, as they are from the model."""
            known = ~np.isnan(values) & (speed >= CALM)
            sums, counts = (np.r_[0, np.cumsum(each)] for each in (np.where(known, values, 0), known))
            count = counts[last] - counts[first]
            return np.where(count > 0, sums[last] - sums[first], np.nan) / np.maximum(count, 1)

        stress = np.hypot(running(own["uw"]), np.nan_to_num(running(own["vw"])))
        friction = np.where(np.isnan(given := running(own["ustar"] ** 2)), stress, given) ** 0.5
        return cls(
            own["start"],
            own["end"],
            np.arctan2(own["vx"], own["vy"]),
            speed,
            running(speed),
            np.radians(np.where(own["sd_theta"] > 0, own["sd_theta"], np.nan)),
            friction,
            *(running(own[name]) for name in ("wt", "obukhov", "temperature", "pressure")),
        )

    def take(self, index: Array) -> "Weather":
        return Weather(*(values[index] for values in vars(self).values()))

    @property
    def calm(self) -> Array:
        weak = (self.own_speed < CALM) | (self.friction < LEAST_FRICTION)
        return weak | (self.sd_theta > np.radians(MOST_MEANDER))

    @property
    def unmeasured(self) -> set[str]:
        lacking = {
            "sd_theta": np.isnan(self.sd_theta),
            "ustar": np.isnan(self.friction),
            "obukhov": np.isnan(self.heat) & np.isnan(self.inverse_length),
        }
        return {name for name, rows in lacking.items() if rows.mean() > 0.2}

    def scales(
        self, air: Air, scale: float, height: float, roughness: float | None
    ) -> tuple[Array, Array, Array, Array]:
        """The friction velocity, the roughness length, the inverse Obukhov length and the direction's sd, for
        speeds times `scale`, an anemometer at that `height` and any stated `roughness`."""
        speed, measured, unknown = scale * self.speed, scale * self.friction, np.isnan(self.friction)
        ground = min(roughness or air.roughness, height / 4)
        friction = np.where(unknown, speed / profile(height, ground, 0.0), measured)
        for _ in range(STABILITY_PASSES if unknown.any() else 1):  # u* and L then depend on each other
            warmth = np.where(np.isnan(self.heat), air.stability, -self.heat / friction)
            inverse = KARMAN * GRAVITY * warmth / (np.nan_to_num(self.temperature, nan=288.15) * friction**2)
            inverse = np.where(np.isnan(self.inverse_length), inverse, self.inverse_length)
            own = profile(height, ground, inverse := inverse.clip(*INVERSE_LENGTHS))
            friction = np.where(unknown, speed / own, measured)
        # The roughness that puts the profile through the measured speed.
        derived = (ground * np.exp(KARMAN * (own - speed / friction))).clip(*DERIVED_ROUGHNESS)
        sd_theta = np.where(np.isnan(self.sd_theta), CROSSWIND * friction / speed, self.sd_theta)
        return friction, np.where(unknown | bool(roughness), ground, derived), inverse, sd_theta
