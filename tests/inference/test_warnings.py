"""Suppressing `UnreliableWarning` for internal work affects no other thread and no later call."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import ppl_pfn

QUERY = {"x": [0.0]}


def test_overlapping_grouped_fits_leave_the_filters_unchanged(line, line_data):
    data, filters = line_data | {"set": ["a"] * 15}, list(warnings.filters)
    first_started, second_started, first_finished = (threading.Event() for _ in range(3))

    def run_first():
        line.fit_by(data, "set", effort=0, workers=1).map(lambda _: (first_started.set(), second_started.wait(30)))
        first_finished.set()

    def run_second():
        first_started.wait(30)
        line.fit_by(data, "set", effort=0, workers=1).map(lambda _: (second_started.set(), first_finished.wait(30)))

    with ThreadPoolExecutor(2) as pool:
        for future in [pool.submit(run_first), pool.submit(run_second)]:
            future.result()
    assert warnings.filters == filters


def test_another_thread_warns_while_a_grouped_fit_runs(line, line_data):
    def predict_in_another_thread(fit):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(fit.predict, QUERY).result()

    with pytest.warns(ppl_pfn.UnreliableWarning):
        line.fit_by(line_data | {"set": ["a"] * 15}, "set", effort=0, workers=1).map(predict_in_another_thread)


def test_the_warning_points_at_the_caller(line, line_data):
    with pytest.warns(ppl_pfn.UnreliableWarning) as records:
        line.fit(line_data, effort=0).predict(QUERY)
    assert [record.filename for record in records] == [__file__]
