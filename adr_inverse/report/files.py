"""What each job leaves in its output folder, which must exist.

The modules that draw are imported on use, since Matplotlib is slow to load.
"""

from pathlib import Path

from ..results import Layout, Results, Simulation, Study
from .paraview import write_fields, write_initial
from .tables import write_csv, write_summary


def write_results(results: Results, folder: Path) -> None:
    """The tables, summary.json, posterior.nc and report.html of a run, and its fields if it has any."""
    from .netcdf import write_posterior
    from .pages import results_page

    write_csv(folder / "sources.csv", results.sources, results.clock)
    write_csv(folder / "fit.csv", results.fit, results.clock)
    if results.predictions is not None:
        write_csv(folder / "predictions.csv", results.predictions, results.clock)
    if results.initial is not None:
        write_csv(folder / "initial.csv", results.initial.drop(columns="prior_sd"))
    if results.location is not None:
        write_csv(folder / "location.csv", results.location)
    if results.search_map is not None:
        write_csv(folder / "search.csv", results.search_map)
    write_summary(folder / "summary.json", results)
    write_posterior(folder / "posterior.nc", results)
    if results.scene is not None and results.fields is not None:
        write_fields(folder / "fields", results.scene, results.fields)
    if results.scene is not None and results.initial is not None:
        write_initial(folder / "fields", results.scene.mesh, results.initial, results.initial_samples)
    (folder / "report.html").write_text(results_page(results), encoding="utf-8")


def write_simulation(simulation: Simulation, folder: Path) -> None:
    """readings.csv, stencil.csv if there is a stencil, and the fields."""
    write_csv(folder / "readings.csv", simulation.readings)
    if simulation.stencil is not None:
        write_csv(folder / "stencil.csv", simulation.stencil)
    if simulation.fields is not None:
        write_fields(folder / "fields", simulation.scene, simulation.fields)


def write_layout(layout: Layout, folder: Path) -> None:
    """sensors.csv, which a case can read, and report.html."""
    from .pages import layout_page

    write_csv(folder / "sensors.csv", layout.sensors)
    (folder / "report.html").write_text(layout_page(layout), encoding="utf-8")


def write_study(study: Study, folder: Path) -> None:
    """A folder for each run, the figures as PNG and PDF, the tables, and index.html."""
    from .pages import study_page
    from .paper import write_figures

    for name, results in study.runs.items():
        (folder / name).mkdir()
        write_results(results, folder / name)
    for name in ("signals", "posteriors", "operators"):
        write_csv(folder / f"{name}.csv", getattr(study, name))
    captions = write_figures(study, folder)
    (folder / "index.html").write_text(study_page(study, captions), encoding="utf-8")
