"""Files of fit format 1 keep opening, with the same answers. Never regenerate them.

`line.fit` is `0.1.0/model.ppl` with NOISE = 0.5, fitted to `0.1.0/data.csv` with the seed 3.
"""

from pathlib import Path

import numpy as np
import pytest

import ppl_pfn

PATH = Path(__file__).parent / "fit-format-1" / "line.fit"
STORED_QUANTILES = [[2.796, 4.133, 5.47], [-2.684, -1.463, -0.242]]


def test_file_opens_with_its_own_particles():
    fit = ppl_pfn.load_fit(PATH)
    assert not fit.notices  # one would say that the rows were fitted again
    assert (fit.options.seed, dict(fit.program.overrides)) == (3, {"NOISE": 0.5})
    assert fit.levels == {"site": ["north", "south"]}
    prediction = fit.predict()
    assert prediction.diagnostics.reliable
    assert prediction.quantile([0.05, 0.5, 0.95]) == pytest.approx(np.array(STORED_QUANTILES), abs=0.03)
    assert len(fit.leave_one_out()) == 6
