"""Posteriors as the tables of `Results`."""

from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array, trapezoid_weights
from ..bayes.convergence import effective_size, r_hat
from ..bayes.hierarchy import Hierarchy
from ..bayes.mixture import TAILS, Marginals, Mixture
from ..bayes.sampling import CONVERGED_R_HAT
from ..bayes.surrogate import ALLOWED_ERROR
from ..case.inputs import AXES
from ..site import Site
from .inference import Answer, Exploration

STATISTICS = ["mean", "sd", "lower", "upper"]
FEWEST_EFFECTIVE = 100
HISTOGRAM_BINS = 14


def totals_matrix(nodes: Array, sources: int) -> Array:
    return np.kron(np.eye(sources), trapezoid_weights(nodes))


def history_tables(site: Site, answers: dict[str, Answer]) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The histories, their totals, and the methods compared."""
    names, nodes = site.unknown_sources, site.clock.nodes
    integrate, unknown = totals_matrix(nodes, len(names)), np.full(len(nodes), np.nan)
    truth = np.concatenate(
        [np.zeros(0), *(site.tables.get(f"sources.{name}.truth", unknown) for name in names)]
    )
    limits = np.array([getattr(site.case.sources.get(name), "limit", None) for name in names], dtype=float)
    histories, totals, methods = [], [], []
    for method, answer in answers.items():
        free = Mixture(answer.mixture.parts)
        summary = answer.mixture.leading(len(truth)).summary()
        eased = np.array([_may_rest(site, name) for name in names], dtype=bool)
        summary = _eased(summary, free.leading(len(truth)), np.repeat(eased, len(nodes)))
        labels = {
            "method": method,
            "source": np.repeat(names, len(nodes)),
            "time": np.tile(nodes, len(names)),
        }
        histories.append(
            pd.DataFrame(labels | summary | ({"truth": truth} if np.isfinite(truth).any() else {}))
        )
        total = answer.mixture.marginals(lambda _: (integrate, 0.0))
        interval = _eased(total.summary(), free.marginals(lambda _: (integrate, 0.0)), eased)
        extras = {
            "truth": truth.reshape(len(names), len(nodes)) @ trapezoid_weights(nodes),
            "limit": limits,
            "exceedance": np.where(np.isnan(limits), np.nan, 1 - total.below(limits)),
        }
        totals.append(pd.DataFrame({"method": method, "source": names} | interval | extras))
        evidence = np.nan if method == "projected" else answer.exploration.draws.log_evidence
        methods.append({"method": method, "log_evidence": evidence, **accuracy(histories[-1])})
    return (
        pd.concat(histories, ignore_index=True),
        pd.concat(totals, ignore_index=True),
        pd.DataFrame(methods),
    )


def _may_rest(site: Site, name: str) -> bool:
    source = site.case.sources.get(name)
    return source is not None and source.nonnegative and source.prior.sd is None


def _eased(summary: dict[str, Array], free: Marginals, where: Array) -> dict[str, Array]:
    """Real releases are often exactly zero, and a restricted Gaussian never is, so its lower ends are too
    high. Where the prior is not the user's own, they go down to the unrestricted ones, or to zero."""
    if not where.any():
        return summary
    lower = np.clip(free.quantile(TAILS[0]), 0, summary["lower"])
    return summary | {"lower": np.where(where, lower, summary["lower"])}


def accuracy(history: pd.DataFrame) -> dict[str, float]:
    """The mean's relative error and the bands' coverage, where the truth is known."""
    if "truth" not in history or not (known := history.dropna(subset="truth"))["truth"].any():
        return {"error": np.nan, "coverage": np.nan}
    error = np.linalg.norm(known["mean"] - known["truth"]) / np.linalg.norm(known["truth"])
    return {
        "error": float(error),
        "coverage": float(known["truth"].between(known["lower"], known["upper"]).mean()),
    }


def parameter_tables(
    site: Site, exploration: Exploration, rng: np.random.Generator
) -> tuple[dict[str, Array], pd.DataFrame]:
    """The draws of each uncertain number, and their summary."""
    draws, rows = {}, []
    for at, (key, prior) in enumerate(site.case.uncertain().items()):
        assert exploration.draws.chains is not None
        chains = exploration.draws.chains[..., at]
        # Hidden error widens the posterior, but never beyond the prior.
        extra = (
            0
            if exploration.hidden is None
            else min(exploration.hidden[at], np.sqrt(max(1 - chains.var(), 0)))
        )
        draws[key] = np.vectorize(prior.at)(chains + extra * rng.standard_normal(chains.shape))
        mixing = {"r_hat": float(r_hat(chains)), "ess": float(effective_size(chains))}
        rows.append({"key": key, **_row(Marginals(draws[key].reshape(-1, 1))), **mixing})
    return draws, pd.DataFrame(rows, columns=["key", *STATISTICS, "r_hat", "ess"])


def _row(marginals: Marginals) -> dict[str, float]:
    return {name: float(values[0]) for name, values in marginals.summary().items()}


def estimate_table(answer: Answer, rng: np.random.Generator) -> pd.DataFrame:
    hierarchy = answer.exploration.fit.hierarchy
    scores = answer.exploration.draws.resample(rng, 400)
    found = {
        unknown.key: Marginals(np.array([[hierarchy.value(unknown, row)] for row in scores]))
        for unknown in hierarchy.unknowns
    }
    if ratio := found.pop("discrepancy.ratio", None):
        noise = found["readings.noise_sd"].means if "readings.noise_sd" in found else 1.0
        found["discrepancy.sd"] = Marginals(ratio.means * noise * hierarchy.readings.typical_sd)
    keys = {"background": "readings.background", "level": "initial.prior.mean"}
    for term in hierarchy.nuisance:
        if term.name in keys and term.scale:
            picker = np.eye(1, len(hierarchy.columns), hierarchy.slice_of(term).start)
            found[keys[term.name]] = answer.mixture.marginals(lambda _, picker=picker: (picker, 0.0))  # type: ignore[misc]
    return pd.DataFrame(
        [{"key": key} | _row(marginals) for key, marginals in found.items()], columns=["key", *STATISTICS]
    )


def prediction_table(site: Site, answer: Answer) -> pd.DataFrame:
    hierarchy: Hierarchy = answer.exploration.fit.hierarchy
    rows = site.rows.take(slice(-site.predicted, None))

    def design(part: int) -> tuple[Array, Array]:
        matrix = hierarchy.matrix(answer.scores[part])[-site.predicted :]
        return matrix[:, hierarchy.columns], matrix[:, -1]

    marginals = answer.mixture.marginals(design)
    if hierarchy.discrepancy:  # what the model misses at the sensors, it misses elsewhere too
        sds = [
            hierarchy.value(hierarchy.discrepancy.ratio, row) * hierarchy.value(hierarchy.readings.scale, row)
            for row in answer.scores
        ]
        extra = np.repeat(sds, len(marginals.means) // len(sds))[:, None] * hierarchy.readings.typical_sd
        marginals = Marginals(
            marginals.means,
            np.hypot(extra, np.zeros_like(marginals.means) if marginals.sds is None else marginals.sds),
        )
    return pd.DataFrame({"sensor": site.sites.names[rows.site], "time": rows.time} | marginals.summary())


def convergence_findings(
    answer: Answer, parameters: pd.DataFrame, integrate: Array
) -> tuple[list[str], dict[str, Any]]:
    """Warnings if any sampler fell short, and its figures."""
    figures, reasons = dict(answer.exploration.diagnostics), []
    for row in parameters.to_dict("records"):
        if not (row["r_hat"] < CONVERGED_R_HAT and row["ess"] >= FEWEST_EFFECTIVE):
            reasons.append(
                f"{row['key']} has R-hat {row['r_hat']:.2f} and {row['ess']:.0f} effective samples"
            )
    if figures.get("reduced_model_error", 0) > 2.5 * ALLOWED_ERROR:
        reasons.append(f"the reduced model's log-likelihood is off by {figures['reduced_model_error']:.2g}")
    if answer.mixture.samples is not None:
        chains = answer.mixture.samples[..., : integrate.shape[1]]
        each = np.concatenate(
            [chains[..., :: max(integrate.shape[1] // 60, 1)], chains @ integrate.T], axis=-1
        )
        # Each part has its own scales, so the chains are compared in units of their part.
        watched = np.concatenate(
            list((each - each.mean((1, 2), keepdims=True)) / (each.std((1, 2), keepdims=True) + 1e-300)),
            axis=1,
        )
        figures |= {
            "nonnegative_r_hat": float(np.nanmax(r_hat(watched))),
            "nonnegative_ess": float(np.nanmin(effective_size(watched))),
        }
        if figures["nonnegative_r_hat"] > 1.1 or figures["nonnegative_ess"] < FEWEST_EFFECTIVE / 2:
            reasons.append(
                f"the non-negative history has R-hat {figures['nonnegative_r_hat']:.2f} and "
                f"{figures['nonnegative_ess']:.0f} effective samples"
            )
    remedy = "Do not rely on it: raise inference.samples, or narrow the priors."
    return [f"The run has not converged: {'; '.join(reasons)}. {remedy}"] * bool(reasons), figures


def location_table(site: Site, exploration: Exploration, draws: dict[str, Array]) -> pd.DataFrame | None:
    """The quadrature's own boxes if the position was mapped, and otherwise a histogram of the draws."""
    tables, priors = [], site.case.uncertain()
    for name, source in site.case.nominal().sources.items():
        keys = [key for key in priors if key.startswith(f"sources.{name}.centre[")]
        if not keys:
            continue
        if (tiling := exploration.tiling) is not None:
            probability = tiling.shares()
            scores = (tiling.centres + sign * tiling.sizes / 2 for sign in (-1, 1))
            lower, upper = (
                np.column_stack([np.vectorize(priors[key].at)(s[:, at]) for at, key in enumerate(keys)])
                for s in scores
            )
        else:
            counts, edges = np.histogramdd(
                np.column_stack([draws[key].ravel() for key in keys]), HISTOGRAM_BINS
            )
            probability = counts.ravel() / counts.sum()
            lower, upper = (
                np.stack(np.meshgrid(*(edge[part] for edge in edges), indexing="ij"), -1).reshape(
                    -1, len(keys)
                )
                for part in (slice(-1), slice(1, None))
            )
        centres, sizes = (
            np.tile(np.array(source.centre), (len(lower), 1)),
            np.zeros((len(lower), site.mesh.dimension)),
        )
        axes = [int(key[-2]) for key in keys]
        centres[:, axes], sizes[:, axes] = (lower + upper) / 2, upper - lower
        order = np.argsort(-probability / np.prod(upper - lower, axis=1), kind="stable")
        in_region = np.zeros(len(order), dtype=bool)
        # A map averages few draws of the scales, so its region must also hold 95% of the chains' draws.
        points = np.column_stack([draws[key].ravel() for key in keys])
        drawn = np.array(
            [((points >= a) & (points < b)).all(1).mean() for a, b in zip(lower, upper, strict=True)]
        )
        for share in (probability[order], drawn[order] / drawn.sum()):
            in_region[order] |= np.cumsum(share) - share < 0.95
        columns = dict(zip(AXES, centres.T, strict=False)) | {
            f"d{axis}": size for axis, size in zip(AXES, sizes.T, strict=False)
        }
        tables.append(
            pd.DataFrame({"source": name, **columns, "probability": probability, "in_region": in_region})
        )
    return pd.concat(tables, ignore_index=True) if tables else None
