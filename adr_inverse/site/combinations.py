"""What each job needs from a case, and the features that cannot be combined."""

import re

import numpy as np

from ..case import Case
from ..case.fields import stated
from .site import Site


def check_job(case: Case, job: str, has_maps: bool) -> None:
    def need(condition: object, key: str, problem: str) -> None:
        if not condition:
            raise case.refuse(key, problem)

    unknown = {name: source for name, source in case.sources.items() if source.known is None}
    uncertain, operator = case.uncertain(), case.sensors.operator
    if has_maps:
        extras = {
            "initial.infer": case.initial.infer,
            "predictions": case.predictions,
            "model_error": case.model_error,
            "search": case.search,
            "flow.kind": case.flow.is_wind,
            **uncertain,
        }
        for key, used in (extras | {"sensors.operator": operator == "stencil"}).items():
            need(not used, key, "needs the PDE, which saved maps replace. Remove one or the other.")
        need(
            case.readings.path is not None or not isinstance(case.initial.truth, str),
            "initial.truth",
            "must be a number with saved maps.",
        )
    else:
        for key in ("domain", "transport", "time")[
            {"modflow": 1, "surface-layer": 2}.get(case.flow.kind, 0) :
        ]:
            need(getattr(case, key), key, f"is missing. Add the table [{key}].")
        need(
            case.sensors.path is not None or job == "design",
            "sensors.path",
            "is missing. Name the table of sensors.",
        )
    if case.flow.is_wind:
        extras = {key: getattr(case, key) for key in ("transport", "boundaries", "model_error")}
        extras |= {f"initial.{key}": True for key in stated(case.initial, "prior", "truth", "infer")}
        for key, used in (extras | {"sensors.operator": operator != "point"}).items():
            need(not used, key, "has no meaning in a surface layer, which has its own transport. Remove it.")
        need(case.sources or case.search, "sources", "is missing. Name a source, or add the table [search].")
    need(
        not (case.search and case.model_error),
        "model_error",
        "is learned for named sources alone. Remove it or [search].",
    )
    for name in case.sources if case.search else ():
        need(
            not re.fullmatch(r"found \d+", name),
            f"sources.{name}",
            "is a name that a search gives. Change it.",
        )
    synthetic = job == "simulate" or (job == "run" and case.readings.path is None)
    if synthetic or (job == "run" and "best" in case.inference.methods and case.readings.path is None):
        for name, source in unknown.items():
            remedy = "Give it" + ("." if job == "simulate" else ", or measured readings in readings.path.")
            need(
                source.truth is not None,
                f"sources.{name}.truth",
                f"is missing, so no readings can be made. {remedy}",
            )
    if job == "run":
        need(
            has_maps or unknown or uncertain or case.search or case.initial.infer,
            "sources",
            "nothing is unknown. Add a source or [search], or set initial.infer = true.",
        )
        need(
            unknown or not case.search or "projected" not in case.inference.methods,
            "inference.methods",
            '"projected" needs a named source. Remove it.',
        )
        given = synthetic or case.initial.truth is not None or case.initial.known is not None
        need(
            given or "best" not in case.inference.methods,
            "inference.methods",
            '"best" needs the true initial state. Give initial.truth.',
        )
        need(
            synthetic or not case.readings.relative_noise,
            "readings.relative_noise",
            "is for synthetic readings. Use noise_sd.",
        )
        need(
            not (case.initial.infer and uncertain),
            "initial.infer",
            f"needs exact transport. Give {next(iter(uncertain), '')} as a number.",
        )
    if operator != "point":
        storage = bool(case.transport and case.transport.storage)
        extras = {
            "predictions": case.predictions,
            "initial.infer": case.initial.infer,
            "design": job == "design",
            "search": case.search,
            **uncertain,
        }
        for key, used in (extras | {"model_error": case.model_error, "transport.storage": storage}).items():
            need(
                not used, key, f'needs sensors.operator = "point", not "{operator}". Change one or the other.'
            )
    if job == "design":
        need(case.design, "design", "is missing. Add the table [design].")
        if case.design_criterion == "detection":
            need(case.search, "design.criterion", '"detection" needs the region to watch. Add [search].')
        else:
            need(unknown, "sources", "is missing. A design needs a source to infer.")


def check_site(site: Site) -> None:
    """What can be judged only once the flow and the coefficients have been read."""
    case, operator = site.case, site.case.sensors.operator
    if site.changes and case.time and case.time.scheme == "galerkin":
        raise case.refuse("time.scheme", '"galerkin" needs a steady flow. Remove it to use the default.')
    if site.changes and operator != "point":
        raise case.refuse(
            "flow.kind", f'needs sensors.operator = "point", not "{operator}". Change one or the other.'
        )
    if operator != "stencil":
        return
    given = {key: site.coefficient(key) for key in case.coefficients() if key.startswith("transport")}
    if site.mesh.dimension > 1 and any(np.any(own) for key, own in given.items() if "dispersivity" in key):
        raise case.refuse(
            "sensors.operator", "a stencil cannot follow dispersivity in 2D or 3D. Use point readings."
        )
    if case.flow.is_flux or site.lateral or any(map(np.ndim, given.values())):
        raise case.refuse(
            "sensors.operator",
            "a stencil needs uniform coefficients and no joining water. Use point readings.",
        )
