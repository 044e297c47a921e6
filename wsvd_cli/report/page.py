"""One self-contained page that answers: did the fit work, and what did it find?"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from wsvd_cli.api.storage.reading import find_fit
from wsvd_cli.engine.resources import thread_limit
from wsvd_cli.engine.runners import open_runner
from wsvd_cli.events import stage
from wsvd_cli.io.dataset import Dataset
from wsvd_cli.io.write.atomic import atomic
from wsvd_cli.models.result import Result
from wsvd_cli.report import plots
from wsvd_cli.report.checks import announce, overall, run_checks
from wsvd_cli.report.evidence import Evidence
from wsvd_cli.report.maps import Picture, maps
from wsvd_cli.version import __version__


def write_report(
    dataset: Dataset,
    path: Path,
    colours: Sequence[str] = (),
    key: str | None = None,
    *,
    threads: int | None = None,
    memory: int | None = None,
) -> None:
    """Check and describe the fit under `key`, with a map of the cells for each obs column in `colours`."""
    threads = threads or thread_limit()
    with open_runner(max(threads - 1, 1), memory) as runner, ThreadPoolExecutor(1) as aside:
        with stage("checking"):
            evidence = Evidence.of(find_fit(dataset, key), colours)
            pictures = aside.submit(maps, evidence)
            if threads == 1:
                pictures.result()
            checks = run_checks(runner, evidence)
        announce(checks)
        with stage("drawing"):
            content = _content(evidence) | {
                "maps": pictures.result(),
                "checks": checks,
                "verdict": overall(checks),
            }
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("wsvd_cli.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters["thousands"] = "{:,}".format
    with atomic(path) as temporary:
        temporary.write_text(pages.get_template("page.html").render(content), "utf-8", errors="replace")


def _content(evidence: Evidence) -> dict[str, Any]:
    stored, fit = evidence.stored, evidence.result
    explains, are_counts = stored.model.explains, stored.model.needs_counts
    own = not stored.is_projection
    return {
        "name": Path(stored.dataset.name).name,
        "model": stored.model.title,
        "version": __version__,
        "fit": fit,
        "own": own,
        "explains": explains,
        "params": {name: ", ".join(map(str, np.ravel(value))) for name, value in stored.params.items()},
        "drawn": len(evidence.drawn),
        "correlations": evidence.technical | evidence.annotated,
        "top_genes": [(evidence.top_genes(axis), evidence.top_genes(-axis)) for axis in fit.axes.T],
        "course": [*_traces(fit, are_counts), _explained(fit, explains), _dispersion(fit, are_counts)]
        if own
        else [],
        "left_out": {reason: int(count) for reason, count in fit.left_out.items() if count},
    }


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
