"""pyELQ on one folder of beams.csv, readings.csv, wind.csv and releases.csv.

The priors and the 5,000 iterations are those of pyELQ's basic example. It is given the measured turbulence,
the on and off times, and offsets of 0.1 ppm. Of several sources that it finds, the
largest counts. It needs a Python of its own:

    python -m venv .venv-pyelq && .venv-pyelq/bin/pip install pyelq==1.2.7
    .venv-pyelq/bin/python benchmarks/peer/gas_release.py FOLDER known|search [MINUTES IN A BIN]
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from pyelq.component.background import SpatioTemporalBackground
from pyelq.component.error_model import BySensor
from pyelq.component.offset import PerSensor
from pyelq.component.source_model import Normal
from pyelq.coordinate_system import ENU
from pyelq.dispersion_model.gaussian_plume import GaussianPlume
from pyelq.gas_species import CH4
from pyelq.meteorology.meteorology import Meteorology
from pyelq.model import ELQModel
from pyelq.preprocessing import Preprocessor
from pyelq.sensor.beam import Beam
from pyelq.sensor.sensor import SensorGroup
from pyelq.source_map import SourceMap

ITERATIONS, KEPT = 5000, 1000
BOX = np.array([[30, 90], [-10, 110], [0.2, 0.4]])


def located(points):
    place = ENU(ref_latitude=0, ref_longitude=0, ref_altitude=0)
    place.from_array(np.array(points, dtype=float))
    return place


def record(folder, releases, minutes):
    readings, wind = (
        pd.read_csv(folder / f"{name}.csv", parse_dates=["time"]) for name in ("readings", "wind")
    )
    half, sensors = pd.Timedelta(seconds=30), SensorGroup()
    for row in pd.read_csv(folder / "beams.csv").itertuples():
        own, beam = readings[readings["sensor"] == row.sensor], Beam()
        beam.label, beam.time, beam.concentration = (
            row.sensor,
            (own["time"] - half).array,
            own["value"].to_numpy(),
        )
        beam.location = located([[row.x, row.y, row.z], [row.x2, row.y2, row.z2]]).to_lla()
        periods = [(own["time"] - half).between(each.on, each.off) for each in releases.itertuples()]
        beam.source_on = np.any(periods, axis=0).astype(float)
        sensors.add_sensor(beam)
    weather = Meteorology()
    weather.time = (wind["time"] - half).array
    weather.u_component, weather.v_component = wind["vx"].to_numpy(), wind["vy"].to_numpy()
    weather.calculate_wind_speed_from_uv()
    weather.calculate_wind_direction_from_uv()
    weather.temperature, weather.pressure = wind["temperature"].to_numpy(), wind["pressure"].to_numpy() / 1000
    weather.wind_turbulence_horizontal = wind["sd_theta"].to_numpy()
    weather.wind_turbulence_vertical = np.degrees(np.arctan2(wind["sd_w"].to_numpy(), weather.wind_speed))
    step = pd.Timedelta(minutes=minutes)
    edges = pd.date_range(wind["time"].min() - 2 * half, wind["time"].max() + step, freq=step).array
    binned = Preprocessor(edges, sensors, weather, aggregate_function="median")
    binned.filter_on_met(["wind_speed"], [0.05], [np.inf])
    return binned


def source_model(releases, searching):
    places = SourceMap()
    places.location = located([BOX.mean(1)] if searching else releases[["x", "y", "z"]][:1])
    source = Normal()
    source.dispersion_model = GaussianPlume(source_map=places)
    source.emission_rate_mean, source.initial_precision = np.array([0]), np.array([2.5**-2])
    source.reversible_jump, source.rate_num_sources, source.site_limits = searching, 1.0, BOX
    source.coverage_detection, source.coverage_test_source = 0.1, 3.0
    return source


def main(folder, job, minutes=1):
    releases = pd.read_csv(Path(folder) / "releases.csv", parse_dates=["on", "off"])
    binned, source = record(Path(folder), releases, int(minutes)), source_model(releases, job == "search")
    background = SpatioTemporalBackground()
    background.mean_bg, background.spatial_dependence, background.spatial_correlation_param = 2.0, True, 25.0
    background.initial_precision, background.precision_time_0 = 3e-4**-2, 0.1**-2
    offsets, errors = PerSensor(), BySensor()
    offsets.initial_precision = errors.initial_precision = 0.1**-2
    errors.prior_precision_shape = errors.prior_precision_rate = 1e-2
    model = ELQModel(binned.sensor_object, binned.met_object, CH4(), background, source, errors, offsets)
    model.n_iter = ITERATIONS
    np.random.seed(0)
    model.initialise()
    model.to_mcmc()
    model.run_mcmc()
    model.from_mcmc()
    rates = np.nan_to_num(source.emission_rate[:, -KEPT:])
    lower, upper = np.quantile(rates.max(0), [0.025, 0.975])
    answer = {"mean": rates.max(0).mean(), "lower": lower, "upper": upper}
    if job == "search":
        places = model.mcmc.store[source.map["source_location"]][:2, :, -KEPT:]
        answer["centre"] = places[:, rates.argmax(0), np.arange(KEPT)].mean(1).tolist()
        answer["count"] = float(np.median(np.count_nonzero(rates, axis=0)))
    print("\n" + json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
