"""How often an answer is marked reliable, and how often such an answer is wrong, against independent references.

Only `scoring` and `__main__` import `ppl_pfn`. The references are written with NumPy, SciPy and NumPyro alone.
"""
