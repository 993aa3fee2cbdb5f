"""Writes the simulated data.csv and query.csv of the example programs: python tests/programs/make_data.py"""

import numpy as np

from ppl_pfn.utils.resources import get_resource_directory


def linear_regression(rng):
    x = rng.normal(size=(23, 3)).round(2)
    y = x @ [0.8, -1.2, 0.3] + 0.1 * rng.normal(size=23)
    y[20:] = np.nan
    return {"x0": x[:, 0], "x1": x[:, 1], "x2": x[:, 2], "y": y}, None


def coin(rng):
    return {"heads": np.append(rng.binomial(1, 0.7, 20), np.nan)}, None


def neural_network(rng):
    x = np.concatenate([rng.uniform(-2.5, -0.7, 10), rng.uniform(0.5, 2, 10)]).round(2)
    return {"x": x, "y": np.sin(x) + rng.normal(0, 0.2, 20)}, {"x": [-4, -1.5, 0, 1, 4]}


def gaussian_process(rng):
    x = np.concatenate([rng.uniform(0, 4.5, 14), rng.uniform(7, 10, 10)]).round(2)
    y = np.sin(1.2 * x) + 0.5 * np.cos(0.4 * x) + rng.normal(0, 0.15, 24)
    return {"x": x, "y": y}, {"x": [2, 5.8, 8.5, 12]}


def causal_graph(rng):
    a, errors = rng.normal(size=34), rng.normal(0, 0.4, (3, 34))
    b = np.tanh(1.1 * a) + errors[0]
    c = np.tanh(-0.9 * b) + errors[1]
    y = np.tanh(0.7 * a + 1.2 * c) + errors[2]
    return {"a": a[:30], "b": b[:30], "c": c[:30], "y": y[:30]}, {"a": a[30:], "b": b[30:], "c": c[30:]}


def learning_curve(rng):
    epoch = np.arange(1, 16)
    return {"epoch": epoch, "accuracy": 0.9 - 0.6 * epoch**-0.6 + rng.normal(0, 0.012, 15)}, {"epoch": [20, 50, 100]}


def seasonal(rng):
    month = np.arange(1, 37)
    angle = 2 * np.pi * month / 12
    sales = 80 + 0.9 * month + 18 * np.sin(angle) + 7 * np.cos(2 * angle) + rng.normal(0, 4, 36)
    return {"month": month, "sales": sales.round(1)}, {"month": [39, 42, 45, 48]}


def line_or_sine(rng):
    x = np.array([-0.8, -0.4, 0, 0.3, 0.7])
    return {"x": x, "y": 0.8 * x + rng.normal(0, 0.15, 5)}, {"x": [-3, 0.5, 1.5, 3]}


def hierarchical(rng):
    sizes = [16, 12, 8, 2]
    shop, base = np.repeat(["Harbour", "Market", "Station", "Airport"], sizes), np.repeat([2.5, 3.4, 3, 3.7], sizes)
    discount = 5 * rng.integers(0, 7, len(shop))
    data = {"shop": shop, "discount": discount, "orders": rng.poisson(np.exp(base + 0.02 * discount))}
    return data, {"shop": ["Harbour", "Airport", "Campus"], "discount": [10, 20, 15]}


def survival(rng):
    load = rng.uniform(1, 5, 40).round(1)
    life, end = np.exp(7.8 - 0.4 * load) * rng.weibull(2, 40), 1000
    return {"load": load, "failed": 1 * (life < end), "hours": np.minimum(life, end).round()}, {"load": [1, 3, 5]}


def simulator(rng):
    aim = rng.uniform(20, 70, 20).round()
    distance = rng.lognormal(np.log(20), 0.04, 20) ** 2 * np.sin(2 * np.radians(rng.normal(aim, 4))) / 9.81
    return {"aim": aim, "distance": distance.round(1)}, {"aim": [20, 45, 60]}


def write(path, columns):
    def cell(value):
        return value if isinstance(value, str) else "NA" if np.isnan(value) else f"{round(value, 3):g}"

    rows = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(cell, row)) + "\n" for row in rows))


if __name__ == "__main__":
    for make in (
        linear_regression,
        coin,
        neural_network,
        gaussian_process,
        causal_graph,
        learning_curve,
        seasonal,
        line_or_sine,
        hierarchical,
        survival,
        simulator,
    ):
        data, query = make(np.random.default_rng(1))
        write(get_resource_directory("programs") / make.__name__ / "data.csv", data)
        if query:
            write(get_resource_directory("programs") / make.__name__ / "query.csv", query)
