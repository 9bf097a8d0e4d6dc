"""Make the true histories and the synthetic readings of the packaged examples again."""

from pathlib import Path

import numpy as np
import pandas as pd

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


if __name__ == "__main__":
    stream()
    aquifer()
    room()
