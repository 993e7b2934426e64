"""A conditional GAN that translates scans into another class."""

from fedjax_cvd.algos.contract import Stage
from fedjax_cvd.algos.trainer import Trainer


def gan(trainer: Trainer, scaling: str, *, keep_real: bool = True) -> Stage:
    """Not built yet."""
    raise NotImplementedError
