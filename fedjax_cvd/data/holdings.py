"""Who trains on which rows in one run, where each other row is scored, and the scaling fitted for it."""

import dataclasses
import functools
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedjax_cvd.data import balancing, scaling, subgroups
from fedjax_cvd.data.description import SPLITS
from fedjax_cvd.data.federation import Federation
from fedjax_cvd.data.partitions import PARTITIONS, Pool, Shares
from fedjax_cvd.data.splits import hold_out
from fedjax_cvd.errors import UserError, unknown

TRAIN, VALIDATION, TEST, EXTERNAL = map(SPLITS.index, ("train", "validation", "test", "external"))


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
    balance_options: tuple[tuple[str, Any], ...] = ()
    without: str | None = None
    external: str | None = None
    subgroup: str | None = None
    public_site: str | None = None

    def simplest(self) -> "Dealing":
        """The same dealing, without a seed that it does not use."""
        fixed = (self.partition, self.split, self.balance) == ("natural", "prepared", "none")
        return dataclasses.replace(self, seed=0) if fixed else self


@dataclasses.dataclass(frozen=True, eq=False)
class Holdings:
    """A federation as one run sees it.

    Attributes:
        shares: The clients and their training rows. Row numbers beyond the federation's point into `extra`.
        train: The real training rows, each with its `train_site` number.
        held_out: The rows that are scored, in file order, each with its `split` and `site` number.
        sites: The places where scores are reported.
        scaler: `(2, 1 or sites, channels)`: what to subtract and what to divide by.
        pooled_scaler: Takes the place of `scaler` when a model is scored on all sites together, as in FLamby.
        extra, made_from, class_weights: As `balancing.Balanced` has them.
        public: The public site's training rows, whether or not it is a client.
    """

    shares: Shares
    train: np.ndarray
    train_site: np.ndarray
    held_out: np.ndarray
    split: np.ndarray
    site: np.ndarray
    sites: tuple[str, ...]
    scaler: np.ndarray | None
    pooled_scaler: np.ndarray | None
    extra: balancing.Extra | None
    made_from: np.ndarray | None
    class_weights: np.ndarray | None
    public: np.ndarray | None

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.array([len(rows) for rows in self.shares.train])

    def truth(self, federation: Federation, rows: np.ndarray) -> dict[str, np.ndarray]:
        """These rows of every array but the inputs."""
        arrays: Mapping[str, np.ndarray] = {**federation.arrays, **self.shares.overrides}
        return {name: np.asarray(array[rows]) for name, array in arrays.items() if name != "inputs"}


def deal(federation: Federation, dealing: Dealing) -> Holdings:
    """A clustering holds nothing out: it is scored on its training rows."""
    description, clustering = federation.description, federation.description.task == "clustering"
    split = _split(federation, dealing)
    train = np.flatnonzero((split == TRAIN) & ~_at_sites(federation, dealing.without, "--without"))
    if dealing.subgroup is not None and len(train):
        train = subgroups.members(federation, train, dealing.subgroup)
    held_out = train if clustering else np.flatnonzero(split != TRAIN)
    for rows, what in ((train, "to train on"), (held_out, "held out for scoring")):
        if not len(rows):
            excluded = dealing.without or dealing.external
            remedy = "Leave out fewer sites" if excluded else "Prepare it with more data"
            raise UserError(f"{description.name} has no example {what}. {remedy}.")
    shares = PARTITIONS[dealing.partition](
        Pool(federation, train, held_out),
        dealing.clients,
        _stream(dealing.seed, "partition"),
        **dict(dealing.partition_options),
    )
    if clustering:
        shares = _self_scored(shares, train, _stream(dealing.seed, "order"))
    sites, site, train_site = (
        description.sites,
        *(federation.site_numbers[rows] for rows in (held_out, train)),
    )
    if shares.are_sites:
        sites, site, train_site = shares.names, shares.owner, _holders(shares, train)
    shares = _rerouted(shares, _stream(dealing.seed, "routes"))
    if dealing.pooled:
        union = np.sort(np.concatenate(shares.train))
        shares = Shares(("pooled",), (union,), np.zeros(len(held_out), int), overrides=shares.overrides)
    scaler = scaling.fit(federation, train, dealing.scaling or description.scaling)
    pooled = None
    if scaler is not None and dealing.scaling == "flamby":
        pooled = np.broadcast_to(np.asarray(scaling.fit(federation, train, "standard")), scaler.shape)
    shards, extra, made_from, class_weights = balancing.METHODS[dealing.balance](
        federation, shares.train, _stream(dealing.seed, "balance"), **dict(dealing.balance_options)
    )
    return Holdings(
        shares=dataclasses.replace(shares, train=shards),
        train=train,
        train_site=train_site,
        held_out=held_out,
        split=split[held_out],
        site=site,
        sites=sites,
        scaler=scaler,
        pooled_scaler=pooled,
        extra=extra,
        made_from=made_from,
        class_weights=class_weights,
        public=_public(federation, split, dealing.public_site),
    )


def _holders(shares: Shares, rows: np.ndarray) -> np.ndarray:
    """A client that trains on each of these rows; −1 if none does."""
    holder = np.full(rows.max() + 1, -1)
    for client, own in enumerate(shares.train):
        holder[own] = client
    return holder[rows]


def _rerouted(shares: Shares, rng: np.random.Generator) -> Shares:
    """A client without data has no model of its own, so its held-out rows go to the others by lot."""
    trains = np.array([len(rows) > 0 for rows in shares.train])
    lots = rng.choice(np.flatnonzero(trains), len(shares.owner))
    return dataclasses.replace(shares, owner=np.where(trains[shares.owner], shares.owner, lots))


def _self_scored(shares: Shares, train: np.ndarray, rng: np.random.Generator) -> Shares:
    """Clients own the rows that they train on. Each is shuffled once, for methods that never shuffle."""
    if not np.array_equal(np.sort(np.concatenate(shares.train)), train):
        raise UserError(
            "Clustering needs every sample at exactly one client. Use --partition=iid or dirichlet-by-class."
        )
    shuffled = tuple(map(rng.permutation, shares.train))
    return dataclasses.replace(shares, train=shuffled, owner=_holders(shares, train))


def _at_sites(federation: Federation, names: str | None, flag: str) -> np.ndarray:
    """A mask of the rows at these sites, whose names are joined by `+`."""
    sites = federation.description.sites
    listed = (
        [] if names is None else [names] if names in sites else [name.strip() for name in names.split("+")]
    )
    for name in listed:
        if name not in sites:
            raise unknown(f"site in {flag}", name, sites)
    return np.isin(federation.site_numbers, [sites.index(name) for name in listed])


def _public(federation: Federation, split: np.ndarray, site: str | None) -> np.ndarray | None:
    if site is None:
        return None
    rows = np.flatnonzero((split == TRAIN) & _at_sites(federation, site, "--public_site"))
    if not len(rows):
        raise UserError(
            f"--public_site={site} has no training example. Name another, and not an --external one."
        )
    return rows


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
    split[_at_sites(federation, dealing.external, "--external")] = EXTERNAL
    return split


def _stream(seed: int, name: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(name.encode())])
