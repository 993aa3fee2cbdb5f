"""The training records, the two backends, and short real runs."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import ppl_pfn
from ppl_pfn.cli.main import main
from ppl_pfn.network.backend import Backend
from ppl_pfn.network.initialization import initialize_weights
from ppl_pfn.network.layers import Layers
from ppl_pfn.network.proposal_decoder import decode_proposal
from ppl_pfn.network.query_decoder import decode_queries
from ppl_pfn.network.runtime import load_network
from ppl_pfn.network.transformer import run_layers
from ppl_pfn.training.loss import compute_loss
from ppl_pfn.training.padding import trim_batch
from ppl_pfn.training.records import DATA_SET_ARRAYS, make_rollout, make_simulated_record
from ppl_pfn.training.run import read_config
from ppl_pfn.training.tasks import sample_task_for
from ppl_pfn.training.torch_backend import TorchBackend
from ppl_pfn.training.trainer import Trainer
from ppl_pfn.utils.resources import get_resource_directory

SMOKE = read_config("smoke")
LINEAR = [str(get_resource_directory("programs") / "linear_regression" / name) for name in ("model.ppl", "data.csv")]
PROGRAM = ppl_pfn.parse("""
def latent_prior():
    a ~ Normal(0, 3)
    k ~ LogNormal(0, 1)
    return a, k

def sample_single_example(a, k):
    input x
    y ~ Normal(a * tanh(k * x), 0.1)
    return x, y
""").program


@pytest.fixture(scope="module")
def records():
    """A simulated record, and a rollout's first and second passes."""
    task, rng = (
        next(t for t in (sample_task_for(PROGRAM, s) for s in range(99)) if 10 < len(t.observed) < 40),
        np.random.default_rng(0),
    )
    with np.errstate(all="ignore"):
        rollout = make_rollout(task, load_network().weights, rng)
        return [make_simulated_record(PROGRAM, task.observed, task.queries, rng), *rollout[:2]]


def to_batch(record):
    """Of its first data set."""
    return {name: array[:1] if name in DATA_SET_ARRAYS else array[None] for name, array in record.items()}


def run_decoders(backend, parameters, batch):
    *_, output = run_layers(Layers(backend, parameters), load_network().weights.architecture, batch)
    proposal, slots = decode_proposal(output), slice(2)
    return [
        *decode_queries(output, batch),
        proposal.log_weights,
        proposal.means[..., slots],
        proposal.whiteners[..., slots, slots],
    ]


@pytest.mark.parametrize("index", range(3))
def test_torch_with_padding_agrees_with_numpy_without(records, index):
    parameters, batch = load_network().weights.parameters, to_batch(records[index])
    with np.errstate(all="ignore"):
        expected = run_decoders(Backend(), parameters, trim_batch(batch))
    tensors = [{name: torch.from_numpy(array) for name, array in arrays.items()} for arrays in (parameters, batch)]
    for actual, array in zip(run_decoders(TorchBackend(), *tensors), expected, strict=True):
        assert actual.numpy() == pytest.approx(array, rel=0.01, abs=0.01)


def test_simulated_labels_come_from_the_latents_of_their_data_set(records):
    record = records[0]
    best = record["slot_values"][record["gaps"].argmin(axis=1)]
    assert np.corrcoef(best[:, 0], record["label_slots"][:, 0, 0])[0, 1] > 0.8


def test_steps_lower_the_loss(records):
    torch.manual_seed(0)
    trainer = Trainer(
        initialize_weights(SMOKE.architecture, 0), replace(SMOKE.optimisation, batch=4), torch.device("cpu")
    )
    for record in records:
        trainer.append_shard({name: array[None] for name, array in record.items()})
    batch = trim_batch({name: torch.from_numpy(array) for name, array in to_batch(records[1]).items()})

    def get_losses():
        layers = Layers(TorchBackend(), trainer.optimizer.split_parameters(trainer.optimizer.flat))
        return compute_loss(layers, SMOKE.architecture, batch, 1)[1].numpy()

    before, rng = get_losses(), np.random.default_rng(0)
    for _ in range(25):
        trainer.run_step(3e-3, rng)
    assert np.all(get_losses() < before - 0.01)


def test_run_resumes_and_its_directory_refuses_another(tmp_path, capsys):
    command = ["train", str(tmp_path), "--config", "smoke", "--workers", "1"]
    assert main([*command, "--minutes", "0.001"]) == 0
    assert "time is up" in capsys.readouterr().err and not (tmp_path / "weights.safetensors").exists()
    assert load_network(tmp_path / "latest.safetensors").card["training"]["steps"] == 1
    assert main(command) == 0
    assert load_network(tmp_path / "weights.safetensors").card["training"]["steps"] > 1
    assert main([*command, "--seed", "1"]) != 0
    assert "another config" in capsys.readouterr().err


def test_two_processes_train_one_network(tmp_path):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    subprocess.run([*launch, "-m", "ppl_pfn", "train", tmp_path, "--config", "smoke"], check=True, timeout=300)
    trained, initial = load_network(tmp_path / "weights.safetensors").weights, initialize_weights(SMOKE.architecture, 0)
    assert not initial.parameters["proposal.task.control.bias"].any()
    assert trained.parameters["proposal.task.control.bias"].any()


def test_finetuned_weights_answer(tmp_path):
    weights = tmp_path / "tuned.onnx"  # the contents decide the format, not the name
    assert main(["finetune", *LINEAR, "--minutes", "0.05", "--workers", "1", "-o", str(weights)]) == 0
    assert load_network(weights).card["finetuned"]["steps"] >= 1
    fits = (ppl_pfn.load(LINEAR[0]).fit(LINEAR[1], weights=path, effort=0) for path in (None, weights))
    shipped, tuned = (fit.predict({"x": [[1.0, 0, -1]]}) for fit in fits)
    assert 0 < abs(tuned.mean[0] - shipped.mean[0]) < 0.5 * shipped.sd[0]
