"""Run the lecture's Examples 11 and 12 and a stability study: python scripts/lecture.py"""

import numpy as np
from scipy.stats import norm, truncnorm, uniform

from adr_inverse.bayes import GridDensity, stability


def example_11(data, sd=0.5):
    """u is uniform on (−1, 1) and is read once, with normal noise."""
    prior = GridDensity.on_box(uniform(-1, 2).logpdf, (-1, 1), 100_000)
    return prior.update(lambda u: u, norm(0, sd).logpdf, data)


def example_12():
    """u is uniform on (−1, 4), and u·e is read twice: with normal noise, then with uniform noise."""
    prior = GridDensity.on_box(uniform(-1, 5).logpdf, (-1, 4), 1_000_000)
    first = prior.update(lambda u: np.e * u, norm.logpdf, 0.2)
    return first.update(lambda u: np.e * u, uniform(-0.5, 1).logpdf, -0.4)


def stability_study():
    """A nonlinear model of two unknowns, perturbed by δ cos(3u)."""
    prior = GridDensity.on_box(norm.logpdf, [(-5, 5), (-5, 5)], 300)

    def model(u, size):
        return np.column_stack([u[:, 0] + u[:, 1] ** 2, np.sin(u[:, 1])]) + size * np.cos(3 * u)

    return stability(prior, model, norm(0, 0.3).logpdf, [1.0, 0.4], np.logspace(-1, -6, 6))


def compare(title, posterior, centre, sd, low, high):
    exact = truncnorm((low - centre) / sd, (high - centre) / sd, centre, sd)
    print(f"{title:24}{'mean':>11}{'sd':>11}{'MAP':>11}")
    for name, *values in [
        ("grid", posterior.mean[0], posterior.sd[0], posterior.map[0]),
        ("closed form", exact.mean(), exact.std(), np.clip(centre, low, high)),
    ]:
        print(f"  {name:22}" + "".join(f"{value:11.6f}" for value in values))


def main():
    for data in (0.3, 1.5):
        compare(f"Example 11, y = {data}", example_11(data), data, 0.5, -1, 1)
    compare("Example 12", example_12(), 0.2 / np.e, 1 / np.e, -0.9 / np.e, 0.1 / np.e)
    study = stability_study()
    print(f"\n{'δ':>12}{'Hellinger':>12}{'variation':>12}{'mean shift':>12}")
    for row in zip(study.sizes, study.hellinger, study.total_variation, study.mean_shift, strict=True):
        print("".join(f"{value:12.2e}" for value in row))
    print(f"Order in δ: {study.order:.3f}")


if __name__ == "__main__":
    main()
