import itertools
import os
import socket
import sys
import time
from pathlib import Path

import distributed
import numpy as np
import pandas as pd
import pytest
import threadpoolctl

import ppl_pfn
from ppl_pfn.diagnostics import predictive_error
from ppl_pfn.inference import fitter
from ppl_pfn.utils import parallel

BY_SITE = ("predict", "line.ppl", "sites.csv", "--by", "site", "--format", "csv")


@pytest.fixture
def sites(write):
    """Six groups, with their rows interleaved."""
    slope, x = np.tile(np.arange(6), 5), np.repeat(np.arange(5), 6)
    noise = np.random.default_rng(0).normal(0, 0.5, 30).round(2)
    frame = pd.DataFrame({"site": [f"s{number}" for number in slope], "x": x, "y": (slope * x + noise).round(2)})
    frame.to_csv("sites.csv", index=False)
    return frame


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster:
        yield cluster


def test_each_group_is_as_if_fitted_alone_and_rows_keep_their_order(cli, sites):
    outcome = cli(*BY_SITE, "--seed", 3)
    assert outcome.code == 0
    assert [row["site"] for row in outcome.rows] == sites["site"].tolist()
    for _, group in sites.groupby("site"):
        alone = ppl_pfn.load("line.ppl").fit(group, seed=3).predict()
        assert outcome.column("mean")[group.index].tolist() == alone.mean.tolist()
    assert "Fitted 6 groups" in outcome.err


def test_workers_change_nothing(cli, sites):
    assert cli(*BY_SITE, "--workers", 2) == cli(*BY_SITE, "--workers", 1) == cli(*BY_SITE)


@pytest.mark.parametrize(("min_seconds", "count"), [(np.inf, 1), (1e-9, 2)])
def test_workers_start_only_for_work_that_repays_them(sites, monkeypatch, min_seconds, count):
    monkeypatch.setattr(fitter, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(fitter, "MIN_PARALLEL_SECONDS", min_seconds)
    monkeypatch.setattr(fitter, "count_cores", lambda: 2)
    processes = ppl_pfn.load("line.ppl").fit_by(sites, "site").map(lambda _: os.getpid())
    assert list(processes) == [f"s{number}" for number in range(6)]
    assert os.getpid() in processes.values()
    assert len({*processes.values()}) == count


def test_a_bad_group_is_reported_and_costs_the_others_nothing(cli, write, sites):
    good = cli(*BY_SITE)
    write("sites.csv", Path("sites.csv").read_text() + "typo,1,one\nhuge,1,1e308\nhuge,2,-1e308\n")
    outcome = cli(*BY_SITE)
    assert (outcome.code, outcome.out) == (1, good.out)
    assert "error: site 'typo': sites.csv, line 32" in outcome.err
    assert "error: site 'huge': " in outcome.err
    fit = ppl_pfn.load("line.ppl").fit_by("sites.csv", "site")
    with pytest.warns(ppl_pfn.UnreliableWarning, match="'typo', 'huge' failed"):
        assert isinstance(fit.predict().errors["typo"], ppl_pfn.DataError)
    with pytest.raises(ppl_pfn.DataError):
        fit["typo"]


def test_an_unreliable_group_is_named(cli, write, sites, monkeypatch):
    monkeypatch.setattr(predictive_error, "MIN_ESS", np.inf)
    outcome = cli(*BY_SITE, "--query", write("query.csv", "site,x\ns2,1\n"))
    assert (outcome.code, len(outcome.rows)) == (3, 1)
    assert "the check failed: site 's2': query.csv, line 2" in outcome.err


def test_queries_go_to_their_groups_and_a_new_group_gets_the_prior(cli, write, sites):
    outcome = cli(*BY_SITE, "--query", write("query.csv", "Site,x\ns5,4\nnew,4\ns1,4\ns5,0\n"))
    assert [row["site"] for row in outcome.rows] == ["s5", "new", "s1", "s5"]
    assert outcome.column("mean") == pytest.approx([20, 0, 4, 0], abs=1.5)
    assert outcome.column("sd")[1] > 15
    assert "no observed row has the `site` 'new'" in outcome.err


def test_queries_without_the_column_go_to_every_group(cli, sites):
    outcome = cli(*BY_SITE, "--query", "query.csv")
    queries = [(row["site"], float(row["x"])) for row in outcome.rows]
    assert queries == list(itertools.product(sites["site"].unique(), [5, -1.5]))


def test_one_empty_target_ends_leave_one_out_for_every_group(cli, write, sites):
    write("sites.csv", Path("sites.csv").read_text() + "s3,9,\n")
    assert [(row["site"], row["x"]) for row in cli(*BY_SITE).rows] == [("s3", "9")]


@pytest.mark.parametrize("workers", [1, 2])
def test_the_parallel_map_keeps_order_and_raises_errors(workers):
    assert list(parallel.map_in_parallel(abs, iter(range(0, -50, -1)), workers=workers)) == list(range(50))
    with pytest.raises(ZeroDivisionError):
        list(parallel.map_in_parallel(lambda number: 1 / number, [1, 0], workers=workers))


def test_the_caller_has_one_blas_thread_only_while_it_is_a_worker():
    def look(_=None):
        blas = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        return os.getpid(), {library["num_threads"] for library in blas}

    with threadpoolctl.threadpool_limits(2):
        before = look()
        if not before[1]:
            pytest.skip("this BLAS has no setting for its threads")
        assert (os.getpid(), {1}) in list(parallel.map_in_parallel(look, range(4), workers=2))
        assert look() == before


def test_an_error_among_the_items_is_raised_when_the_pools_thread_meets_it(tmp_path):
    parent, marker_path = os.getpid(), tmp_path / "met"

    def items():
        yield from range(2)
        marker_path.touch()
        raise LookupError

    def wait_for_marker(_):
        while os.getpid() == parent and not marker_path.exists():
            time.sleep(0.01)

    with pytest.raises(LookupError):
        list(parallel.map_in_parallel(wait_for_marker, items(), workers=2))


def test_batches_are_small_enough_to_occupy_a_whole_cluster(sites, cluster, monkeypatch):
    sizes, tapered = [], fitter._split_batches
    monkeypatch.setattr(fitter, "count_cores", lambda: 1)
    monkeypatch.setattr(fitter, "_split_batches", lambda *args: [b for b in tapered(*args) if not sizes.append(len(b))])
    ppl_pfn.load("line.ppl").fit_by(sites, "site", scheduler=cluster.scheduler_address).predict()
    assert sizes == [1] * 6


def test_a_worker_that_dies_is_an_error_and_no_gap_in_the_results():
    parent = os.getpid()
    with pytest.raises(ppl_pfn.PplPfnError, match="a worker process died"):
        list(parallel.map_in_parallel(lambda item: item if os.getpid() == parent else os._exit(1), range(9), workers=2))


def test_a_cluster_gives_the_local_results(cli, sites, cluster):
    outcome = cli(*BY_SITE, "--scheduler", cluster.scheduler_address)
    assert (outcome.code, outcome.out) == (0, cli(*BY_SITE).out)


def test_a_killed_worker_loses_no_group(sites, cluster, tmp_path):
    marker = tmp_path / "killed"

    def means(fit):
        return fit.predict().mean.tolist()

    def die_once(fit):
        if fit.rows.numbers[0] == 3 and not marker.exists():
            marker.touch()
            os._exit(1)
        return means(fit)

    model = ppl_pfn.load("line.ppl")
    results = model.fit_by(sites, "site", scheduler=cluster.scheduler_address).map(die_once)
    assert marker.exists()
    assert results == model.fit_by(sites, "site").map(means)


def test_a_cluster_needs_its_extra(cli, sites, cluster, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert 'pip install ".[cluster]"' in cli(*BY_SITE, "--scheduler", cluster.scheduler_address).err


def test_a_scheduler_that_does_not_answer_is_named(cli, sites, monkeypatch):
    monkeypatch.setattr("ppl_pfn.utils.cluster.CONNECT_TIMEOUT", 0.3)
    with socket.socket() as idle_socket:  # holds a port, and does not listen on it
        idle_socket.bind(("127.0.0.1", 0))
        outcome = cli(*BY_SITE, "--scheduler", f"tcp://127.0.0.1:{idle_socket.getsockname()[1]}")
    assert (outcome.code, outcome.out) == (1, "")
    assert "error: cannot reach a Dask scheduler at tcp://127.0.0.1" in outcome.err
