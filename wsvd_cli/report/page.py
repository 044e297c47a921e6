"""One self-contained page that answers: did the fit work, and what did it find?"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from threadpoolctl import threadpool_limits

from wsvd_cli import __version__
from wsvd_cli.api.storage.reading import find_fit
from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.events import log, stage
from wsvd_cli.io.dataset import Categories, Dataset
from wsvd_cli.io.write.atomic import atomic
from wsvd_cli.models.result import Result
from wsvd_cli.report import evidence, plots
from wsvd_cli.report.evidence import Column, Depth
from wsvd_cli.report.umap import umap

_MODELS = {"poisson": "Count model", "wsvd": "Weighted SVD", "ppca": "Probabilistic PCA"}
_TOP_GENES = 6
_STRONG = 0.7  # a correlation with depth or batch that is worth a warning


@dataclass(frozen=True)
class Picture:
    """A plot, with a sentence on how to read it. Without a plot, the sentence says why."""

    title: str
    caption: str
    url: str | None = None


def write_report(dataset: Dataset, path: Path, color: str | None = None, key: str | None = None) -> None:
    """Describe the fit under `key`, with cells coloured by the obs column `color`, else batch or depth."""
    with stage("drawing"), threadpool_limits(1):
        content = _content(dataset, color, key)
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("wsvd_cli.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters["thousands"] = "{:,}".format
    with atomic(path) as temporary:
        temporary.write_text(pages.get_template("page.html").render(content), "utf-8", errors="replace")


def _content(dataset: Dataset, color: str | None, key: str | None) -> dict[str, Any]:
    stored = find_fit(dataset, key)
    fit, params = stored.result(), stored.params
    if not fit.cells_used.any():
        raise DataError(f"None of the cells in {dataset.name} was fitted, so there is nothing to report.")
    explains, are_counts = stored.model.explains, stored.model.needs_counts
    return {
        **_about_cells(dataset, fit, params, color),
        "name": Path(dataset.name).name,
        "model": _MODELS[stored.model.name],
        "version": __version__,
        "fit": fit,
        "explains": explains,
        "params": {name: ", ".join(map(str, np.ravel(value))) for name, value in params.items()},
        "checks": [*_traces(fit, are_counts), _explained(fit, explains), _dispersion(fit, are_counts)],
        "top_genes": _top_genes(fit.axes, dataset.gene_symbols()),
        "left_out": {reason: int(count) for reason, count in fit.left_out.items() if count},
    }


def _about_cells(dataset: Dataset, fit: Result, params: dict[str, Any], color: str | None) -> dict[str, Any]:
    """The maps of the cells, and how their scores go with depth, batch and `color`."""
    batch = params.get("batch", ["batch"])[0]
    columns = {batch: evidence.read_column(dataset, batch, True)} if batch in dataset.keys("obs") else {}
    if color is not None and color not in columns:
        columns[color] = evidence.read_column(dataset, color)
    depth = _depth(dataset, fit, params.get("layer"))
    measures = _depth_measures(fit, depth)

    checked = depth.cells if depth else evidence.cells_to_draw(fit.cells_used, None)
    compared = measures | {name: evidence.rows_of(column, checked) for name, column in columns.items()}
    correlations = {
        name: found
        for name, column in compared.items()
        if (found := evidence.correlations(fit.embedding[checked], column)) is not None
    }
    color = color or next((name for name in (batch, *measures) if name in correlations), None)
    colour: Column | None
    if color in columns:
        drawn = evidence.cells_to_draw(fit.cells_used, columns[color])
        colour, legend = _colouring(columns[color], fit.cells_used, drawn)
    else:
        drawn, colour, legend = checked, measures.get(color or ""), []

    return {
        "cautions": _cautions({name: correlations.get(name) for name in (*measures, batch)}),
        "maps": _maps(fit.embedding[drawn], colour),
        "color": color,
        "legend": legend,
        "drawn": len(drawn),
        "checked": len(checked),
        "correlations": correlations,
    }


def _depth(dataset: Dataset, fit: Result, layer: str | None) -> Depth | None:
    try:
        return evidence.measure_depth(dataset.matrix(layer), fit.cells_used)
    except (DataError, UsageError) as error:
        log.warning("The report leaves out depth, as the fitted matrix cannot be read. %s", error)
        return None


def _depth_measures(fit: Result, depth: Depth | None) -> dict[str, Column]:
    if depth is None:
        return {}
    if not fit.of_counts:
        return {"values observed": depth.detected}
    log_total = np.log10(np.where(depth.total > 0, depth.total, np.nan))
    return {"log₁₀ total count": log_total, "genes detected": depth.detected}


def _colouring(column: Column, used: Array, drawn: Array) -> tuple[Column, list[tuple[Any, ...]]]:
    """What colours the drawn cells, and for groups a legend: number, colour, label and size."""
    if not isinstance(column, Categories):
        return column[drawn], []
    groups = Categories(column.codes[used], column.levels)
    shown, sizes = evidence.largest_groups(groups), evidence.group_sizes(groups)
    place = np.full(len(column.levels) + 1, -1)  # the last serves the code -1
    place[shown] = np.arange(len(shown))
    legend: list[tuple[Any, ...]] = [
        (number + 1, plots.PALETTE[number], str(column.levels[level]), sizes[level])
        for number, level in enumerate(shown)
    ]
    if rest := used.sum() - sizes[shown].sum():
        legend.append(
            ("", plots.GREY, "no label" if sizes[shown].sum() == sizes.sum() else "all others", rest)
        )
    return Categories(place[column.codes[drawn]], column.levels[shown]), legend


def _cautions(correlations: dict[str, Array | None]) -> list[tuple[str, list[int]]]:
    """The components that each nuisance largely accounts for."""
    return [
        (name, (np.flatnonzero(np.abs(found) > _STRONG) + 1).tolist())
        for name, found in correlations.items()
        if found is not None and np.abs(found).max() > _STRONG
    ]


def _traces(fit: Result, are_counts: bool) -> list[Picture]:
    objective, sigma2 = np.array(fit.trace.objective), np.array(fit.trace.sigma2)
    shortfall = objective[-1:] - objective
    if np.sum(shortfall > 0) < 2:
        convergence = Picture("Convergence", "The solution was reached at once.")
    else:
        caption = "How far the objective was below its final value. It should fall by orders of magnitude."
        convergence = Picture(
            "Convergence", caption, plots.trace(shortfall[shortfall > 0], "Shortfall", True)
        )
    what = "Variance beyond Poisson" if are_counts else "Noise variance"
    if not len(sigma2) or np.ptp(sigma2) == 0:
        return [convergence, Picture("σ²", f"{what}: {sigma2[-1]:.4g} throughout." if len(sigma2) else "")]
    caption = f"{what}{'' if fit.gene_sigma2 is None else ', averaged over genes'}. It should level off."
    return [convergence, Picture("σ²", caption, plots.trace(sigma2, "σ²"))]


def _explained(fit: Result, explains: str) -> Picture:
    caption = "If the last bars are still tall, a higher rank may find more."
    return Picture(
        f"{explains.capitalize()} explained", caption, plots.explained(fit.variance_ratio, explains)
    )


def _dispersion(fit: Result, are_counts: bool) -> Picture:
    title = "Dispersion against mean"
    if fit.gene_sigma2 is None or np.ptp(fit.gene_sigma2[fit.genes_used]) == 0:
        return Picture(title, "All genes share one σ² in this fit.")
    mean = np.exp(fit.gene_intercept) if are_counts else fit.gene_intercept
    shown = fit.genes_used & (fit.gene_sigma2 > 0) & ((mean > 0) | (not are_counts))
    caption = "A dot for each gene. Those high up vary in ways that the components do not capture."
    return Picture(title, caption, plots.dispersion(mean[shown], fit.gene_sigma2[shown], are_counts))


def _maps(scores: Array, colour: Column | None) -> list[Picture]:
    """The UMAP, and the first four components in pairs."""
    maps = []
    if len(scores) > 2:
        x, y = umap(scores).T
        url = plots.cells(x, y, ("UMAP 1", "UMAP 2"), colour, numbered=True)
        maps.append(Picture("UMAP", "Of all the components. Distances between clusters mean little.", url))
    for first in range(0, min(scores.shape[1] - 1, 4), 2):
        names = f"Component {first + 1}", f"Component {first + 2}"
        url = plots.cells(scores[:, first], scores[:, first + 1], names, colour)
        maps.append(Picture(f"Components {first + 1} and {first + 2}", "", url))
    return maps


def _top_genes(loadings: Array, names: Array) -> list[list[list[str]]]:
    """For each component, the genes with the highest positive loadings, and the lowest negative ones."""

    def top(weights: Array) -> list[str]:
        return [str(names[gene]) for gene in np.argsort(-weights)[:_TOP_GENES] if weights[gene] > 0]

    return [[top(component), top(-component)] for component in loadings.T]
