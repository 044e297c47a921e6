"""What the quality benchmarks share: their command line, their tables, and a store of the peers' scores."""

import argparse
import json
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from anndata import AnnData
from harness import WORK, header, row

import wsvd_cli

type Embed = Callable[[AnnData], np.ndarray]


@dataclass(frozen=True)
class Request:
    """The command line's options."""

    data: Path
    sets: list[str] | None
    only: str | None

    def chosen(self, default: Sequence[str]) -> Sequence[str]:
        return self.sets or default

    def peer(self, key: str, compute: Callable[[], Any], blank: Any = np.nan) -> Any:
        """A peer's result, computed once."""
        path = WORK / "scores" / f"{key.replace(' ', '_')}.json"
        if not path.exists() and self.only != "wsvd":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(compute(), default=float))
        return json.loads(path.read_text()) if path.exists() else blank

    def ours(self, compute: Callable[[], Any], blank: Any = np.nan) -> Any:
        return blank if self.only == "peers" else compute()

    def beside(
        self, key: str, peer: Embed, score: Callable[[Embed], Any], blank: Any = np.nan, **options: Any
    ) -> tuple[Any, Any]:
        """The score of a peer's embedding, and that of wsvd's."""
        theirs = self.peer(f"{key} {peer.__name__}", lambda: score(peer), blank)
        return theirs, self.ours(lambda: score(lambda adata: fitted(adata, **options).obsm["X_pca"]), blank)


def fitted(adata: AnnData, **options: Any) -> AnnData:
    return wsvd_cli.poisson_fit(adata, copy=True, quiet=True, **options)


def figures(*values: float | str, digits: int = 1) -> list[str]:
    return [v if isinstance(v, str) else "" if np.isnan(v) else f"{v:.{digits}f}" for v in values]


def table_with_mean(names: Sequence[str], rows: Iterable[Sequence[Any]], digits: int = 1) -> None:
    header(*names)
    found = []
    for cells in rows:
        row(*figures(*cells, digits=digits))
        found.append([np.nan if isinstance(cell, str) else cell for cell in cells[1:]])
    row("mean", *figures(*np.mean(found, axis=0), digits=digits))


def main(description: str | None, tables: Mapping[str, Callable[[Request], None]]) -> None:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--data", type=Path, required=True, help="holds counts/")
    parser.add_argument("--sets", nargs="+", metavar="NAME", help="in place of the table's own")
    parser.add_argument(
        "--only", choices=["wsvd", "peers"], help="run one side; the peers' stored scores are still shown"
    )
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="scanpy|magic|graphtools|functools")
    for name in options.tables:
        tables[name](Request(options.data, options.sets, options.only))
        print()
