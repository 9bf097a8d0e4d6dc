"""Compile the sampler's loops by a tiny run, so that the first real one need not."""

import numpy as np

import adr_inverse as adr

times = np.arange(12.0)
maps = adr.Maps(np.exp(-((times[:, None] - times - 3) ** 2)), "sensor", times, times)
adr.run(adr.Case(sources={"source": {"truth": 1.0 * (times == 4)}}, inference={"samples": 100}), maps=maps)
