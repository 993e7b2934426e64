"""Short comparisons of many methods at one rate. They are too short to rank them."""

from fedjax_cvd.data.federation import Federation
from fedjax_cvd.studies.presets.preset import Preset
from fedjax_cvd.sweep.config.grid import Layer

_GENERAL = (
    "local,central,fedavg,fednova,fedexp,mime,qfedavg,afl,fedce,fedbn,fedper,lg-fedavg,fedrep,fedbabu,fedrod,"
    "moon,fedlc,apfl,per-fedavg,fedamp,ifca,feddf,gossip"
)
# At their defaults, Mime's and q-FedAvg's first steps are short, and the others add many passes.
_SHORT = {
    "eval_every": 0,
    "mime.momentum": 0.5,
    "qfedavg.q": 0.1,
    "fedrep.head_epochs": 1,
    "fedbabu.tune_epochs": 1,
    "feddf.steps": 10,
}


def ecg() -> Preset:
    """Twenty methods, FedAvg and the references on multi-label ECGs, for a laptop: 23 runs."""
    settings = {"algorithm": _GENERAL, "model": "resnet1d-compact", "lr": 1.0, "batch_size": 16, "rounds": 6}
    return Preset(_SHORT | settings, "fed-ecg", variants=_public, repeats_paper=False)


def skew() -> Preset:
    """Twenty-three methods, FedAvg and the references on images under label skew, for a laptop: 26 runs."""
    settings = {
        "algorithm": f"{_GENERAL},fedntd,fedrs,fedproto",
        "model": "cnn",
        "cnn.width": 8,
        "partition": "dirichlet",
        "dirichlet.alpha": 0.5,
        "clients": 10,
        "lr": 0.03,
        "lr_decay": 0.8,  # At a constant rate the runs do not settle, and rounding decides where they end.
        "batch_size": 16,
        "local_steps": 20,
        "central.local_steps": 200,  # As many steps as the ten clients take together.
        "rounds": 10,
    }
    return Preset(_SHORT | settings, "images", variants=_public, repeats_paper=False)


def _public(federation: Federation) -> list[Layer]:
    return [{"feddf.public_site": federation.description.sites[0]}]
