import numpy as np

from tests.models.counts.cases import TIGHT, batches, fit, planted, predictor
from tests.reference import counts as reference


def test_no_batch_offset_can_be_bettered(runner):
    batch = np.arange(240) % 3
    y = planted(240, 40, [0.7, 0.5], level=1, extra=np.random.default_rng(0).normal(0, 0.5, (3, 40))[batch]).y
    found = fit(runner, y, batches(batch), rank=2, penalty=3, **TIGHT)

    def log_likelihood(offsets):
        return reference.log_likelihoods(y, predictor(found) + offsets.T[batch], found.gene_sigma2).sum()

    slope, bend = reference.differences(log_likelihood, found.state.batch_offsets.astype(float))
    assert (slope**2 / -bend).sum() / 2 < 0.02  # what Newton steps would gain
