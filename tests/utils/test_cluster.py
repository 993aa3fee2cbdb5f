"""Dask clusters that cannot do the work, on the loopback interface."""

import subprocess
import sys

import distributed
import pytest

import ppl_pfn
from ppl_pfn.utils import cluster
from ppl_pfn.utils.wording import quote

OPTIONS = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}


@pytest.fixture(autouse=True)
def shorten_timeouts(monkeypatch):
    monkeypatch.setattr(cluster, "POLL_INTERVAL", 0.05)
    monkeypatch.setattr(cluster, "NO_WORKER_WARNING_DELAY", 0)
    monkeypatch.setattr(cluster, "NO_WORKER_TIMEOUT", 0.5)


@pytest.fixture(scope="module")
def addresses():
    """Of two schedulers that cannot import ppl_pfn. Only the first one's worker, a process of its own, can."""
    script = f"""
import sys
from distributed import LocalCluster
sys.modules["ppl_pfn"] = None
options = dict(n_workers=1, threads_per_worker=1, protocol="tcp", silence_logs=100, **{OPTIONS})
with LocalCluster(processes=True, **options) as a, LocalCluster(processes=False, **options) as b:
    print(a.scheduler_address, b.scheduler_address, flush=True)
    sys.stdin.read()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process.stdout.readline().decode().split()


def test_scheduler_does_not_need_the_package(addresses):
    assert list(cluster.map_on_cluster(quote, "ab", addresses[0])) == ["'a'", "'b'"]
    errors = list(cluster.map_on_cluster(ppl_pfn.DataError, "a", addresses[0]))
    assert isinstance(errors[0], ppl_pfn.DataError)
    with pytest.raises(ppl_pfn.ProgramError):
        list(cluster.map_on_cluster(ppl_pfn.parse, ["def"], addresses[0]))


def test_worker_without_the_package_is_named(addresses):
    with pytest.raises(ppl_pfn.PplPfnError, match="Install the same version of ppl-pfn on every worker"):
        list(cluster.map_on_cluster(quote, "ab", addresses[1]))


def test_cluster_that_loses_its_last_worker_warns_and_times_out():
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", **OPTIONS
    ) as local:
        results = cluster.map_on_cluster(abs, range(100), local.scheduler_address)
        assert next(results) == 0
        local.scale(0)
        with (
            pytest.warns(RuntimeWarning, match="has no worker"),
            pytest.raises(ppl_pfn.PplPfnError, match=r"no worker for 0\.5 s"),
        ):
            list(results)


def test_scheduler_that_stops_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT", 2)
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", **OPTIONS
    ) as local:
        results = cluster.map_on_cluster(abs, range(100), local.scheduler_address)
        assert next(results) == 0
    with pytest.raises(ppl_pfn.PplPfnError, match="could not finish the work"):
        list(results)
