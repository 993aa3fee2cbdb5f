"""Draws plot.png for the example programs: python tests/programs/make_plots.py [NAME]..."""

import io
import sys

from example_programs import NAMES, PROGRAMS, fit_and_predict
from PIL import Image

import ppl_pfn

SHOWN_BY_LATENTS = ("causal_graph", "coin")  # neither has one input for a band to run along

if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        fit, prediction = fit_and_predict(name)
        result = ppl_pfn.posterior(fit) if name in SHOWN_BY_LATENTS else prediction
        picture = io.BytesIO()
        ppl_pfn.plot(result, fit=fit).savefig(picture, dpi=90)
        # A palette makes the files, which ship in the wheel, several times smaller.
        small = Image.open(picture).convert("RGB").quantize(256)
        small.save(PROGRAMS / name / "plot.png", optimize=True)
