"""Compile the sampler's loops by two tiny runs, so that the first real one need not."""

import numpy as np

import adr_inverse as adr

times = np.arange(12.0)
maps = adr.Maps(np.exp(-((times[:, None] - times - 3) ** 2)), "sensor", times, times)
adr.run(adr.Case(sources={"source": {"truth": 1.0 * (times == 4)}}, inference={"samples": 100}), maps=maps)
wind = {"time": 60 * times, "speed": 3 + 0 * times, "direction": 250 + 4 * times}
adr.run(
    adr.Case(
        flow={"kind": "surface-layer", "path": wind, "height": 2},
        time={"end": 660},
        sources={"source": {"centre": [0, 0, 1], "truth": 1.0}},
        sensors={"path": np.array([[20, 0, 2]])},
        inference={"samples": 100},
        solver={"cache": False},
    )
)
