import html
import json
import os
import re
import shutil
import subprocess

import anndata
import numpy as np
import pandas as pd
import pytest

import wsvd_cli
from wsvd_cli import simulate
from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.io.memory import MemoryDataset
from wsvd_cli.report import write_report

AWKWARD = ["<script>alert(1)</script>", '"><img src=x>', "$\\frac{a$ &amp; {{ 7 * 7 }}", "T细胞 γδ"]

# Loads the report in a frame, and tells what the browser made of it.
INSPECTOR = """<iframe src="report.html" width="1200" onload="
  const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
  document.querySelector('pre').textContent = JSON.stringify({
    pictures: Object.fromEntries(all('svg').map(svg => [svg.ariaLabel, svg.getBoundingClientRect().width])),
    dots: all('#maps svg').map(svg => [...svg.querySelectorAll('path:not(.axes)')]
      .filter(path => getComputedStyle(path).stroke != 'none')
      .reduce((sum, path) => sum + path.getAttribute('d').split('M').length - 1, 0)),
    outside: all('script, link, a, iframe, img').length,
    legend: all('#maps figure:first-child .legend bdi').map(label => label.textContent),
    genes: all('#components td bdi').map(gene => gene.textContent),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  })"></iframe><pre></pre>"""


@pytest.fixture(scope="module")
def fitted():
    data = simulate.counts(500, 200, types=4, programmes=0, batches=2)
    data.X = data.X.multiply(np.arange(500)[:, None] > 2).tocsr()
    data.var_names = [f"<b>{name}" for name in data.var_names]
    data.obs["<i>kind"] = data.obs["label"].cat.rename_categories(AWKWARD)
    wsvd_cli.poisson_fit(data, rank=5)
    return data


@pytest.fixture
def page(tmp_path):
    def text_of(data, **options):
        write_report(MemoryDataset(data), tmp_path / "report.html", **options)
        body = (tmp_path / "report.html").read_text("utf-8").partition("<body>")[2]
        return " ".join(html.unescape(re.sub(r"<[^>]*>", "", body)).split())

    return text_of


def test_a_browser_shows_every_picture_and_labels_as_text(fitted, page, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("no Chromium")
    page(fitted, colours=["<i>kind", "depth"])
    (tmp_path / "inspector.html").write_text(INSPECTOR)
    flags = ["--headless", "--allow-file-access-from-files", f"--user-data-dir={tmp_path}/p"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [browser, *flags, *offline, "--dump-dom", (tmp_path / "inspector.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search(r"<pre>(.*)</pre>", dom)[1]))

    assert len(seen["pictures"]) == 9 and min(seen["pictures"].values()) > 250
    assert list(seen["pictures"])[:3] == ["<i>kind", "depth", "batch"]
    assert seen["dots"] == [497] * 5
    assert (seen["outside"], seen["overflow"]) == (0, 0)
    assert seen["legend"] == AWKWARD
    assert seen["genes"][0] == fitted.var_names[fitted.varm["PCs"][:, 0].argmax()]
    assert (tmp_path / "report.html").stat().st_size < 500_000


def test_it_says_what_was_left_out(fitted, page):
    text = page(fitted)
    assert "The fit settled" in text and "Cells used497 of 500" in text
    assert re.search(r"left out\? 3\s*cells", text)
    assert "2 batch2" in text


def test_it_warns_of_a_fit_that_stopped_early_and_finds_it_by_key(fitted, page):
    data = wsvd_cli.poisson_fit(fitted, rank=3, max_iter=1, batch="batch", key_added="short", copy=True)
    text = page(data, key="short", colours=["depth"])
    assert "failConvergence" in text and "--max-iter" in text


@pytest.mark.parametrize(
    ("model", "options", "title"),
    [("ppca", {"rank": 1}, "probabilistic PCA"), ("fit", {"noise": "gene"}, "weighted SVD")],
)
def test_it_suits_the_gaussian_models(page, model, options, title):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 12)) + rng.normal(0, 0.3, (60, 12))
    values[rng.random(values.shape) < 0.2] = np.nan
    data = anndata.AnnData(values)
    data.obs["barcode"] = pd.Categorical(data.obs_names)
    getattr(wsvd_cli, model)(data, **options)
    text = page(data, colours=["barcode"])
    assert title in text and "values observed" in text and "all others (20)" in text
    assert ("share one σ²" in text) == (model == "ppca")
    assert not re.search(r"\bnan\b", text)


def test_a_file_without_its_matrix_is_reported_without_depth(fitted, page, caplog):
    data = fitted.copy()
    data.X = None
    assert "total count" not in page(data)
    assert "some checks are skipped" in caplog.text


def test_a_projection_shows_its_own_checks_and_not_the_references_fit(fitted, page):
    new = anndata.AnnData(fitted.X[:80, :150], var=fitted.var.iloc[:150, :0])
    wsvd_cli.project(new, reference=fitted)
    text = page(new)
    assert "Projected onto" in text and "Fit of the new cells" in text and "Novelty" in text
    assert "Convergence" not in text and "explained" not in text


def test_mistakes_are_named(fitted, page):
    with pytest.raises(UsageError, match="Did you mean 'label'"):
        page(fitted, colours=["Label"])
    with pytest.raises(DataError, match="holds no fit"):
        page(simulate.counts(20, 20))


def test_genes_are_shown_by_symbol_where_they_have_one(fitted, page):
    data, top = fitted.copy(), fitted.var_names[fitted.varm["PCs"][:, 0].argmax()]
    data.var["gene_symbols"] = pd.Categorical(np.where(data.var_names == top, "CD3E", None))
    shown = page(data)
    assert "CD3E" in shown
    assert top not in shown.replace(",", " ").split()
    assert data.var_names[fitted.varm["PCs"][:, 0].argmin()] in shown
