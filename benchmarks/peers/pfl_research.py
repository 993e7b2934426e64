"""The heart-failure runs in pfl-research, on its PyTorch back end."""

import contextlib
import functools
import importlib.metadata
import io
import itertools
import statistics
import time
from collections.abc import Mapping
from typing import Any

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.data import FederatedDataset
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Weighted
from pfl.model.pytorch import PyTorchModel

from benchmarks.peers import torch_models
from benchmarks.peers.work import Run, Work


class Network(torch.nn.Module):
    """The two methods that pfl asks of a model."""

    def __init__(self, layers: torch.nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def loss(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return torch_models.loss(self.layers(inputs), targets)

    @torch.no_grad()
    def metrics(self, inputs: torch.Tensor, targets: torch.Tensor) -> dict[str, Weighted]:
        return {"loss": Weighted(float(self.loss(inputs, targets)) * len(inputs), len(inputs))}


def measure(work: Mapping[str, Any], **_: Any) -> dict[str, Any]:
    """Times the runs after one untimed round, with the settings that suit the plain loop best."""
    torch.set_num_threads(1)
    asked = Work(**work)
    runs = list(asked.runs())
    _test_loss(asked, runs[0], rounds=1)
    began = time.perf_counter()
    losses = [_test_loss(asked, run, asked.rounds) for run in runs]
    return {
        "version": importlib.metadata.version("pfl"),
        "seconds": time.perf_counter() - began,
        "records": sum(map(asked.records, runs)),
        "loss": statistics.fmean(losses),
    }


def _test_loss(work: Work, run: Run, rounds: int) -> float:
    network = Network(torch_models.build(work.model, run))
    clients = [Dataset(torch_models.tensors(records, work.task)) for records in run.clients]
    federation = FederatedDataset(clients.__getitem__, itertools.cycle(range(len(clients))).__next__)
    adam, server = functools.partial(torch.optim.Adam, fused=True), torch.optim.SGD(network.parameters(), 1.0)
    with contextlib.redirect_stdout(io.StringIO()):
        FederatedAveraging().run(
            NNAlgorithmParams(
                central_num_iterations=rounds,
                evaluation_frequency=rounds,
                train_cohort_size=len(clients),
                val_cohort_size=None,
            ),
            SimulatedBackend(federation, None, postprocessors=[WeightByDatapoints()]),
            PyTorchModel(network, adam, server),
            NNTrainHyperParams(
                local_num_epochs=work.local_epochs,
                local_learning_rate=run.lr,
                local_batch_size=work.batch_size,
            ),
            NNEvalHyperParams(local_batch_size=None),
            send_metrics_to_platform=False,
        )
    with torch.no_grad():
        return float(network.loss(*torch_models.tensors(run.test, work.task)))
