import numpy as np
import pytest
from scipy import stats

from ppl_pfn.numerics.pareto import estimate_pareto_k


def test_estimate_recovers_the_shape_of_generalized_pareto_weights():
    shapes = np.array([-0.3, 0.1, 0.5, 0.9, 1.5])
    weights = stats.genpareto.rvs(shapes[:, None, None], size=(len(shapes), 30, 20_000), random_state=0)
    assert estimate_pareto_k(np.log(weights) - 5000).mean(axis=1) == pytest.approx(shapes, abs=0.07)


def test_degenerate_weights():
    assert estimate_pareto_k(np.zeros(500)) == -np.inf
    assert estimate_pareto_k(np.append(np.full(499, -np.inf), 0)) == np.inf
    assert estimate_pareto_k(np.full(500, -np.inf)) == np.inf
    assert estimate_pareto_k(np.arange(8.0)) == np.inf
