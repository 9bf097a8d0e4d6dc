"""Make the true histories and the synthetic readings of the packaged examples again."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from adr_inverse import Case, simulate

EXAMPLES = Path(__file__).parent.parent / "adr_inverse" / "examples"


def pulse(times: np.ndarray, peak: float, width: float) -> np.ndarray:
    return np.exp(-0.5 * ((times - peak) / width) ** 2)


def save(table: pd.DataFrame, name: str, digits: int) -> None:
    table.round(digits).to_csv(EXAMPLES / name, index=False)


def stream() -> None:
    def dates(seconds: np.ndarray) -> pd.Index:
        return (pd.Timestamp("2024-05-17 08:00") + pd.to_timedelta(seconds, unit="s")).astype(str)

    times = np.arange(0, 5401, 60)
    history = 30 * pulse(times, 1500, 260) + 12 * pulse(times, 2500, 380)
    save(pd.DataFrame({"time": dates(times), "value": history}), "stream/release.csv", 2)
    hidden = {"sensors.times": times[1:], "readings.noise_sd": 0.3, "readings.background": 12}
    readings = simulate(Case.load(EXAMPLES / "stream").replace(hidden)).readings
    wide = readings.pivot(index="time", columns="sensor", values="value")[["footbridge", "weir", "ford"]]
    wide.loc[2400:3000, "weir"] = np.nan
    save(wide.set_axis(dates(times[1:])).reset_index(names="time"), "stream/logger.csv", 2)


def aquifer() -> None:
    times = np.arange(0, 601, 10)
    save(pd.DataFrame({"time": times, "value": 9 * pulse(times, 170, 60)}), "aquifer/tank.csv", 3)
    seepage = 4 / (1 + np.exp(-(times - 260) / 40))
    save(pd.DataFrame({"time": times, "value": seepage}), "aquifer/lagoon.csv", 3)
    save(simulate(EXAMPLES / "aquifer").readings, "aquifer/samples.csv", 3)


def room() -> None:
    times = np.arange(0, 901, 15)
    save(pd.DataFrame({"time": times, "value": 2 * pulse(times, 300, 90)}), "room/emission.csv", 3)
    save(simulate(EXAMPLES / "room").readings, "room/readings.csv", 2)


def gaining() -> None:
    times, noise = np.arange(0, 21601, 240), np.random.default_rng(0)
    save(pd.DataFrame({"time": times, "value": 12 * pulse(times, 5000, 1100)}), "gaining/release.csv", 3)
    case = Case.load(EXAMPLES / "gaining").replace({"sensors.times": times[1:], "readings": None})
    salt = {"sources.outfall.truth": {"start": [480], "end": [1440], "value": [25]}}
    for name, changes in (("logger", {}), ("salt", salt)):
        readings = simulate(case.replace(changes)).readings
        wide = readings.pivot(index="time", columns="sensor", values="value")
        save((wide + noise.normal(0, 0.05, wide.shape)).reset_index(), f"gaining/{name}.csv", 2)


def wellfield() -> None:
    noise, times = np.random.default_rng(0), np.arange(0, 2401, 40)
    x, y = np.meshgrid(np.arange(0, 501, 20), np.arange(0, 301, 20))
    field = gaussian_filter(noise.standard_normal(x.shape), 2)
    silt = (x >= 220) & (x <= 330) & (y >= 170) & (y <= 230)
    values = np.where(silt, 0.5, 10 * np.exp(0.7 * (field - field.mean()) / field.std()))
    columns = {"x": x.ravel(), "y": y.ravel(), "conductivity (m/day)": values.ravel()}
    save(pd.DataFrame(columns), "wellfield/conductivity.csv", 2)
    save(pd.DataFrame({"time": times, "value": 0.15 * pulse(times, 500, 160)}), "wellfield/leak.csv", 5)
    case = Case.load(EXAMPLES / "wellfield").replace({"sensors.times": times[2::2], "readings": None})
    readings = simulate(case).readings[["sensor", "time", "value"]]
    values = readings["value"] * (1 + 0.1 * noise.standard_normal(len(readings)))
    text = [f"{value:.3g}" if value >= 0.02 else "<0.02" for value in values]
    save(readings.assign(value=text), "wellfield/samples.csv", 0)


def gas() -> None:
    noise, count = np.random.default_rng(0), 180
    times = (pd.Timestamp("2025-06-03 09:00") + pd.to_timedelta(np.arange(1, count + 1), unit="min")).astype(
        str
    )
    turning, gusts = (gaussian_filter(noise.standard_normal(count), 4) * 3.5 for _ in range(2))
    direction = np.linspace(110, 390, count) + 18 * turning + noise.normal(0, 6, count)
    speed = 3.2 * np.exp(0.15 * gusts + noise.normal(0, 0.1, count))
    speed[96:100] = 0.3
    wind = pd.DataFrame({"time": times, "speed": speed, "direction": direction % 360})
    wind = wind.assign(sd_theta=14 * np.exp(noise.normal(0, 0.2, count)), ustar=0.1 * speed, wt=0.06)
    save(wind, "gas/wind.csv", 2)
    # The plumes follow a wind that is not quite the vane's.
    hidden = {
        "flow.path": wind.assign(direction=(direction + noise.normal(2, 5, count)) % 360),
        "readings": None,
    }
    hidden |= {"sources.vent.truth": 0.6, "sources.leak": {"centre": [62, 21, 1], "truth": 1.5}}
    readings = simulate(Case.load(EXAMPLES / "gas").replace(hidden)).readings
    wide = readings.pivot(index="time", columns="sensor", values="value").reindex(
        60.0 * np.arange(1, count + 1)
    )
    eddies = noise.normal(0, 0.15, (count, 1)) + noise.normal(0, 0.15, wide.shape)
    wide = wide.fillna(0) * (1 + eddies) + noise.normal(1.95, 0.05, 5) + noise.normal(0, 0.02, wide.shape)
    save(wide.set_axis(times).reset_index(names="time"), "gas/readings.csv", 3)


if __name__ == "__main__":
    stream()
    aquifer()
    room()
    gaining()
    wellfield()
    gas()
