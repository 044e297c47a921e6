import logging

import pytest

from tests.io.files import Read, dense
from wsvd_cli.io import assembly
from wsvd_cli.io.options import ReadOptions
from wsvd_cli.io.reading import open_dataset
from wsvd_cli.io.text.mtx import entries as matrix_market
from wsvd_cli.io.text.table import lines as table_lines


@pytest.fixture
def scratch(tmp_path_factory):
    """A scratch folder, which must be empty again when the test ends."""
    folder = tmp_path_factory.mktemp("scratch")
    yield folder
    assert not list(folder.iterdir())


@pytest.fixture
def opened(scratch, caplog):
    caplog.set_level(logging.INFO, "wsvd_cli")

    def opened(path, memory=2**30, threads=1, **options):
        return open_dataset(path, ReadOptions(**options), memory=memory, scratch=scratch, threads=threads)

    return opened


@pytest.fixture
def read(opened):
    def read(path, layer=None, **options):
        with opened(path, **options) as dataset:
            values = dense(dataset.matrix(layer))
            return Read(values, dataset.labels("obs").tolist(), dataset.labels("var").tolist())

    return read


@pytest.fixture
def tiny_pieces(monkeypatch):
    """Make small files take the paths of large ones: many chunks, batches and runs."""
    monkeypatch.setattr(assembly, "RUN_ENTRIES", 100)
    monkeypatch.setattr(matrix_market, "CHUNK_BYTES", 200)
    monkeypatch.setattr(table_lines, "BATCH_CHARACTERS", 200)
