"""The approximation-error method for a case: learn the working model's error from a reference model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..bayes import Gaussian
from ..case import Case
from ..case.sections import ModelError
from ..maps import Maps
from ..parallel import Team
from ..progress import stage
from ..site import Site, prepare
from .formulation import leading_error
from .model import Model
from .uncertain import case_at, sources_inside

HISTORIES_PER_SAMPLE = 8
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
    return prepare(case.replace(changes), job, team)


@dataclass(frozen=True)
class LearnedError:
    """Samples of (reference − working) as matrices on the histories followed by a one."""

    differences: Array

    def correct(self, maps: Maps) -> Maps:
        """The maps with the error's mean, which depends linearly on the histories."""
        mean = self.differences.mean(0)
        return replace(maps, source_map=maps.source_map + mean[:, :-1], offset=maps.offset + mean[:, -1])

    def factor(self, histories: Gaussian, rng: np.random.Generator) -> Array:
        """A factor of the covariance that is left about that mean."""
        count = len(self.differences)
        if count == 1:
            return self.differences[0, :, :0]
        spreads = self.differences - self.differences.mean(0)
        draws = [
            np.column_stack([histories.sample(rng, HISTORIES_PER_SAMPLE), np.ones(HISTORIES_PER_SAMPLE)])
            for _ in spreads
        ]
        # The factor (1 + 1/count) allows for the error of the sample mean.
        weight = np.sqrt((1 + 1 / count) / ((count - 1) * HISTORIES_PER_SAMPLE))
        return leading_error(
            weight * np.hstack([spread @ draw.T for spread, draw in zip(spreads, draws, strict=True)]), 1e-4
        )


def learn(site: Site, reference: Site, team: Team) -> LearnedError:
    """Both models are linear in the histories, so one pair of solves gives that dependence exactly, and
    samples are needed only for numbers that have priors. Those that both models share take one value."""
    keys = list({**site.case.uncertain(), **reference.case.uncertain()})
    rng = np.random.default_rng([site.case.inference.seed, 4])
    models = [
        Model(replace(each, case=each.case.nominal()), team.alone() if keys else team)
        for each in (reference, site)
    ]

    def cases(scores: Array) -> list[Case]:
        return [
            case_at(each.case, [scores[keys.index(key)] for key in each.case.uncertain()])
            for each in (reference, site)
        ]

    def difference(scores: Array) -> Array:
        fine, coarse = (
            model.varied(case).maps(with_error=False)
            for model, case in zip(models, cases(scores), strict=True)
        )
        return np.column_stack([fine.source_map - coarse.source_map, fine.offset - coarse.offset])

    with stage("Learning the model's error from the reference"):
        if not keys:
            return LearnedError(difference(np.zeros(0))[None])
        wanted = (site.case.model_error or ModelError(reference={})).samples
        drawn = (
            scores
            for scores in rng.standard_normal((100 * wanted, len(keys)))
            if all(map(sources_inside, (reference, site), cases(scores)))
        )
        tasks = [scores for _, scores in zip(range(wanted), drawn, strict=False)]
        if len(tasks) < wanted:
            raise site.case.refuse(
                "model_error", "a source's prior lies almost wholly outside the domain. Narrow it."
            )
        return LearnedError(np.array(team.spread(difference, tasks)))
