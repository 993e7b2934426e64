"""The data's own sites, and the control that removes every difference between them."""

import numpy as np

from fedjax_cvd.data.partitions.shares import (
    Pool,
    Shares,
    client_count,
    grouped,
    random_owners,
    simulated_clients,
)
from fedjax_cvd.errors import UserError


def natural(pool: Pool, clients: int | None, rng: np.random.Generator) -> Shares:
    """Each site of the data is one client."""
    sites, site_of = pool.federation.description.sites, pool.federation.site_numbers
    if clients not in (None, len(sites)):
        raise UserError(
            f"--clients={clients} is not the number of sites in this data, which is {len(sites)}. "
            "Leave it out, or simulate that many clients with a --partition such as iid or dirichlet."
        )
    train = grouped(pool.train, site_of[pool.train], len(sites))
    return Shares(sites, train, site_of[pool.held_out], are_sites=True)


def iid(pool: Pool, clients: int | None, rng: np.random.Generator) -> Shares:
    """Equal clients, dealt at random."""
    count = client_count(pool, clients)
    train = np.array_split(rng.permutation(pool.train), count)
    return simulated_clients(train, random_owners(pool, count, rng))
