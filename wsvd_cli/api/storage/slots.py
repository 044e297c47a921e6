"""The names of the slots."""

from dataclasses import dataclass

from wsvd_cli.io.dataset import Dataset, Slot

COLUMNS = {
    "gene_intercept": "intercept",
    "gene_sigma2": "sigma2",
    "genes_used": "used",
    "cell_intercept": "intercept",
    "cells_used": "used",
    "novelty": "novelty",
    "novel": "novel",
}
"""The fields of a `Result` that are columns of obs or var. Other fields go to obsm or varm by their names."""


@dataclass(frozen=True)
class Slots:
    """The slots of one fit: scanpy's standard ones and "wsvd", or all named after `key`."""

    key: str | None = None

    @property
    def embeddings(self) -> list[Slot]:
        """The second is where scanpy looks under its preset for version 2."""
        return [("obsm", name) for name in ([self.key] if self.key else ["X_pca", "pca"])]

    @property
    def axes(self) -> list[Slot]:
        return [("varm", name) for name in ([self.key] if self.key else ["PCs", "pca"])]

    @property
    def pca(self) -> Slot:
        return ("uns", self.key or "pca")

    @property
    def record(self) -> Slot:
        return ("uns", self.key or "wsvd")

    @property
    def labels(self) -> list[Slot]:
        """A projection's transferred label, and its confidence."""
        return [("obs", self.named(name)) for name in ("label", "label_confidence")]

    @property
    def fitted(self) -> str:
        return self.named("fitted")

    @property
    def imputed(self) -> str:
        return self.named("imputed") if self.key else "imputed"

    @property
    def imputed_sd(self) -> str:
        return f"{self.imputed}_sd"

    @property
    def imputed_genes(self) -> Slot:
        return ("var", self.imputed)

    @property
    def imputation(self) -> Slot:
        """How the imputed layer was made."""
        return ("uns", self.named("imputed"))

    def named(self, name: str) -> str:
        """The name of one of this fit's columns, layers or arrays."""
        return f"{self.key or 'wsvd'}_{name}"

    def of_field(self, path: str, axis: str) -> Slot:
        """Where a field goes that follows "obs" or "var"."""
        if path in COLUMNS:
            return (axis, self.named(COLUMNS[path]))
        return (f"{axis}m", self.named(path.removeprefix("state.").replace(".", "_")))


def holds(dataset: Dataset, slot: Slot) -> bool:
    """Whether the slot is filled."""
    group, name = slot
    return name in dataset.keys(group)
