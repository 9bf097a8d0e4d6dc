"""The approximation-error method for a case: learn the working model's error from a reference model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array, leading_directions
from ..case.job_sections import ModelError
from ..maps import Maps
from ..parallel import Team
from ..progress import stage
from ..site import Site, prepare
from .air import model_of

_TABLES = ("domain", "flow", "transport", "boundaries", "sources")


def reference_site(site: Site, job: str, team: Team) -> Site:
    """The site with the keys of [model_error.reference] in place of its own."""
    case = site.case
    assert case.model_error is not None
    changes: dict[str, Any] = {"model_error": None}
    for table, keys in case.model_error.reference.items():
        if table not in _TABLES:
            raise case.refuse(
                f"model_error.reference.{table}",
                f"cannot differ between the models. Use one of: {', '.join(_TABLES)}.",
            )
        if {"kind", "mesh", "box"} & set(keys):  # another kind of flow or mesh shares no keys with the first
            changes[table] = keys
        elif table == "sources":
            changes |= {
                f"sources.{name}.{key}": value
                for name, own in keys.items()
                for key, value in dict(own).items()
            }
        else:
            changes |= {f"{table}.{key}": value for key, value in keys.items()}
    return prepare((site.given or case).replace(changes), job, team)


@dataclass(frozen=True)
class LearnedError:
    """Samples of (reference − working) as matrices on the histories followed by a one."""

    differences: Array

    def correct(self, maps: Maps) -> Maps:
        """The maps with the error's mean, which depends linearly on the histories."""
        return maps.changed_by(self.differences.mean(0))

    def directions(self) -> Array:
        """The principal components about that mean, the largest first, each for a standard normal score."""
        count = len(self.differences)
        spreads = (self.differences - self.differences.mean(0)).reshape(count, -1)
        # The factor (1 + 1/count) allows for the error of the sample mean.
        found = leading_directions(spreads.T, 1e-3).T @ spreads * np.sqrt((1 + 1 / count) / max(count - 1, 1))
        return found.reshape(-1, *self.differences.shape[1:])


def learn(site: Site, reference: Site, team: Team) -> LearnedError:
    """Both models are linear in the histories, so one pair of solves gives that dependence exactly, and
    samples are needed only for numbers that have priors. Those that both models share take one value."""
    keys = list({**site.case.uncertain(), **reference.case.uncertain()})
    rng = np.random.default_rng([site.case.inference.seed, 4])
    models = [model_of(each, team.alone() if keys else team) for each in (reference, site)]

    def own(each: Site, scores: Array) -> Array:
        return scores[[keys.index(key) for key in each.case.uncertain()]]

    def difference(scores: Array) -> Array:
        fine, coarse = (
            model.varied(each.case.at(own(each, scores))).maps(with_error=False)
            for model, each in zip(models, (reference, site), strict=True)
        )
        return np.column_stack([fine.source_map - coarse.source_map, fine.offset - coarse.offset])

    with stage("Learning the model's error from the reference"):
        if not keys:
            return LearnedError(difference(np.zeros(0))[None])
        wanted = (site.case.model_error or ModelError(reference={})).samples
        drawn = (
            scores
            for scores in rng.standard_normal((100 * wanted, len(keys)))
            if all(each.holds_sources(own(each, scores)) for each in (reference, site))
        )
        tasks = [scores for _, scores in zip(range(wanted), drawn, strict=False)]
        if len(tasks) < wanted:
            raise site.case.refuse(
                "model_error", "a source's prior lies almost wholly outside the domain. Narrow it."
            )
        return LearnedError(np.array(team.spread(difference, tasks)))
