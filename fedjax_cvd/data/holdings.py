"""Who trains on which rows in one run, where each other row is scored, and the scaling fitted for it."""

import dataclasses
import functools
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedjax_cvd.data import balancing, scaling
from fedjax_cvd.data.description import SPLITS
from fedjax_cvd.data.federation import Federation
from fedjax_cvd.data.partitions import PARTITIONS, Pool, Shares
from fedjax_cvd.data.splits import hold_out
from fedjax_cvd.errors import UserError

TRAIN, VALIDATION, TEST = (SPLITS.index(name) for name in ("train", "validation", "test"))


@dataclasses.dataclass(frozen=True)
class Dealing:
    """The settings that decide a run's holdings. Runs that agree on them share one copy."""

    seed: int = 0
    partition: str = "natural"
    partition_options: tuple[tuple[str, Any], ...] = ()
    clients: int | None = None
    pooled: bool = False
    split: str = "prepared"
    validation: float | None = None
    scaling: str | None = None
    balance: str = "none"

    def simplest(self) -> "Dealing":
        """The same dealing, without a seed that it does not use."""
        fixed = (self.partition, self.split, self.balance) == ("natural", "prepared", "none")
        return dataclasses.replace(self, seed=0) if fixed else self


@dataclasses.dataclass(frozen=True, eq=False)
class Holdings:
    """A federation as one run sees it.

    Attributes:
        shares: The clients and their training rows. Row numbers beyond the federation's point into `extra`.
        train: The real training rows.
        held_out: The rows that are scored, in file order, each with its `split` and `site` number.
        sites: The places where scores are reported.
        scaler: `(2, 1 or sites, channels)`: what to subtract and what to divide by.
        pooled_scaler: Takes the place of `scaler` when a model is scored on all sites together, as in FLamby.
        extra: Synthetic `(inputs, targets, site numbers)`.
    """

    shares: Shares
    train: np.ndarray
    held_out: np.ndarray
    split: np.ndarray
    site: np.ndarray
    sites: tuple[str, ...]
    scaler: np.ndarray | None
    pooled_scaler: np.ndarray | None
    extra: balancing.Extra | None

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.array([len(rows) for rows in self.shares.train])

    def truth(self, federation: Federation, rows: np.ndarray) -> dict[str, np.ndarray]:
        """These rows of every array but the inputs."""
        arrays: Mapping[str, np.ndarray] = {**federation.arrays, **self.shares.overrides}
        return {name: np.asarray(array[rows]) for name, array in arrays.items() if name != "inputs"}


def deal(federation: Federation, dealing: Dealing) -> Holdings:
    split = _split(federation, dealing)
    train, held_out = np.flatnonzero(split == TRAIN), np.flatnonzero(split != TRAIN)
    for rows, what in ((train, "to train on"), (held_out, "held out for scoring")):
        if not len(rows):
            raise UserError(
                f"{federation.description.name} has no example {what}. Prepare it with more data."
            )
    shares = PARTITIONS[dealing.partition](
        Pool(federation, train, held_out),
        dealing.clients,
        _stream(dealing.seed, "partition"),
        **dict(dealing.partition_options),
    )
    sites, site = federation.description.sites, federation.site_numbers[held_out]
    if shares.are_sites:
        sites, site = shares.names, shares.owner
    if dealing.pooled:
        union = np.sort(np.concatenate(shares.train))
        shares = Shares(("pooled",), (union,), np.zeros(len(held_out), int), overrides=shares.overrides)
    scaler = scaling.fit(federation, train, dealing.scaling or federation.description.scaling)
    pooled = None
    if scaler is not None and dealing.scaling == "flamby":
        pooled = np.broadcast_to(np.asarray(scaling.fit(federation, train, "standard")), scaler.shape)
    balanced, extra = balancing.balance(
        federation, shares.train, dealing.balance, _stream(dealing.seed, "balance")
    )
    shares = dataclasses.replace(shares, train=balanced)
    return Holdings(shares, train, held_out, split[held_out], site, sites, scaler, pooled, extra)


def _split(federation: Federation, dealing: Dealing) -> np.ndarray:
    """Each row's split. A new cut keeps each patient on one side, and the mix of sites and classes."""
    split = federation.split_numbers.copy()

    def cut(rows: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
        strata = federation.site_numbers[rows].astype(np.int64)
        if federation.description.task in ("binary", "multiclass"):
            strata = strata * len(federation.description.labels) + federation.arrays["targets"][rows]
        return rows[hold_out(strata, federation.records["patient"][rows], fraction, rng)]

    seed = dealing.seed if dealing.split == "random" else 0
    if dealing.split == "random":
        rows = np.flatnonzero((split == TRAIN) | (split == TEST))
        fraction = float((split[rows] == TEST).mean()) or 0.2
        split[rows] = TRAIN
        split[cut(rows, fraction, _stream(seed, "split"))] = TEST
    if dealing.validation is not None:
        chosen = cut(np.flatnonzero(split == TRAIN), dealing.validation, _stream(seed, "validation"))
        if not 0 < len(chosen) < (split == TRAIN).sum():
            extent, remedy = ("every", "Lower") if len(chosen) else ("no", "Raise")
            raise UserError(f"--validation={dealing.validation} holds out {extent} example. {remedy} it.")
        split[chosen] = VALIDATION
    return split


def _stream(seed: int, name: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(name.encode())])
