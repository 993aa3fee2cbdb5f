"""Bayesian optimisation with a GP program, against random search: python examples/bayesian_optimisation.py

Both look for the least value of the Branin function on a 15 x 15 grid. They start from the same 4 random points, and
then evaluate 11 more. The regret is the best value found, less the least on the grid.
"""

import numpy as np

import ppl_pfn

SEEDS, FIRST, BUDGET, SIDE = 20, 4, 15, 15

MODEL = ppl_pfn.parse("""
def latent_prior():
    level ~ Normal(3, 2)
    reach ~ LogNormal(-1, 0.4)
    f ~ GP("matern52", reach, scale=1.5)
    return level, f

def sample_single_example(level, f):
    input x[2]
    log_cost ~ Normal(level + f(x), 0.05)
    return x, log_cost
""")


def branin(points):
    """On the unit square."""
    a, b = 15 * points[:, 0] - 5, 15 * points[:, 1]
    return (b - 5.1 * (a / (2 * np.pi)) ** 2 + 5 * a / np.pi - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


GRID = np.indices((SIDE, SIDE)).reshape(2, -1).T / (SIDE - 1)
COSTS = branin(GRID)


def regrets(seed):
    """Of Bayesian optimisation, and of random search."""
    shuffled = np.random.default_rng(seed).permutation(len(GRID))
    tried = list(shuffled[:FIRST])
    while len(tried) < BUDGET:
        fit = MODEL.fit({"x": GRID[tried], "log_cost": np.log(COSTS[tried])}, seed=seed)
        untried = np.setdiff1d(shuffled, tried)
        suggestion = ppl_pfn.suggest(fit, {"x": GRID[untried]}, minimize=True)
        tried.append(untried[suggestion.chosen[0]])
    return COSTS[tried].min() - COSTS.min(), COSTS[shuffled[:BUDGET]].min() - COSTS.min()


if __name__ == "__main__":
    guided, random = np.array([regrets(seed) for seed in range(SEEDS)]).T
    print(f"Regret after {BUDGET} evaluations, over {SEEDS} seeds")
    for name, found in (("suggest", guided), ("random search", random)):
        print(f"{name:>14}: median {np.median(found):.2f}, mean {found.mean():.2f}")
    print(f"suggest is better for {(guided < random).sum()} seeds and worse for {(guided > random).sum()}")
