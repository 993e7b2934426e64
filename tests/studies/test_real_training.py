"""The full-size networks and the image study, on real records."""

import pytest

import fedjax_cvd as fc
from tests.studies.test_presets import final

pytestmark = pytest.mark.slow
ECG_FOLDERS = {"sph": "sph", "ptb-xl": "ptb-xl", "sxph": "chapman-shaoxing", "g12ec": "georgia"}


def ecgs(samples, folder, rate):
    sources = {site: samples / "ecg" / name for site, name in ECG_FOLDERS.items()}
    return fc.prepare("fed-ecg", sources, folder / "data", sampling_rate=rate)


def camus(samples, folder):
    return fc.prepare("fed-echo", samples / "echo/camus", folder / "data", views="2CH,4CH")


def training_losses(data, folder, **settings):
    results = fc.run_sweep(data=data, workdir=folder / "runs", keep_models="none", quiet=True, **settings)
    assert list(results.runs.status) == ["done"]
    return results.metrics.query("site == 'GLOBAL' and split == 'train' and metric == 'loss'").value.tolist()


def test_resnet34_completes_a_round_at_500_hz(samples, tmp_path):
    (loss,) = training_losses(ecgs(samples, tmp_path, 500), tmp_path, model="resnet1d-34", rounds=1)
    assert loss < 0.5  # Chance is log 2.


@pytest.mark.parametrize("model, lr", [("transformer", 1e-4), ("lstm", 3e-3)])
def test_the_sequence_models_lower_their_loss(samples, tmp_path, model, lr):
    settings = {"algorithm": "central", "optimizer": "adam", "batch_size": 8, "local_steps": 8, "rounds": 2}
    first, second = training_losses(ecgs(samples, tmp_path, 100), tmp_path, model=model, lr=lr, **settings)
    assert second < 0.9 * first


@pytest.mark.parametrize("model", ["unet", "unetr"])
def test_the_full_segmentation_networks_lower_their_loss(samples, tmp_path, model):
    settings = {"algorithm": "central", "lr": 0.03, "batch_size": 2, "local_steps": 3, "rounds": 2}
    first, second = training_losses(camus(samples, tmp_path), tmp_path, model=model, **settings)
    assert second < first


def test_pooled_training_segments_camus(samples, tmp_path):
    settings = {"algorithm": "central", "optimizer": "adam", "lr": 0.003, "batch_size": 4}
    results = fc.run_sweep(data=camus(samples, tmp_path), workdir=tmp_path / "runs", **settings)
    assert final(results, "dice")["central"] >= 0.70


@pytest.mark.parametrize(
    "partition, least",
    [({"partition": "iid"}, 0.91), ({"partition": "dirichlet", "dirichlet.alpha": 0.1}, 0.85)],
)
def test_fedavg_classifies_blood_cells_at_100_clients(samples, tmp_path, partition, least):
    data = fc.prepare("images", samples / "images/blood_pbc_28.npz", tmp_path / "data")
    settings = {
        "clients": 100,
        "clients_per_round": 10,
        "local_epochs": 5,
        "lr": 0.01,
        "rounds": 100,
        "eval_every": 0,
    }
    results = fc.run_sweep(data=data, workdir=tmp_path / "runs", model="cnn", set=partition, **settings)
    assert final(results, "accuracy")["fedavg"] >= least
