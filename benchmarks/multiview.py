"""Times a round of HFMVC beside a plain PyTorch loop, from the same models, and checks that the losses agree.

    python -m benchmarks.multiview --samples=samples

The round has both exchanges: local training, averaging, and encoding. Neither side's time has k-means in it.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks import console, processes
from benchmarks.compare import HEADER, Comparison
from benchmarks.environments import PEERS

_SETTINGS = {
    "preset": "hfmvc",
    "local_epochs": 10,
    "rounds": 1,
    "hfmvc.pretrain_epochs": 0,
    "clustering.starts": 1,
}
_QUICK = {"local_epochs": 1, "autoencoder.width": 16, "autoencoder.latent": 32, "autoencoder.features": 16}


def main() -> None:
    parser = console.parser(__doc__)
    console.add_samples(parser)
    console.add_repeats(parser, 3)
    flags, peer = parser.parse_args(), PEERS["pytorch"]
    result = Comparison("a round of `hfmvc`: 3 views, 5 groups of 200", "records", [], {peer: []})
    with tempfile.TemporaryDirectory() as folder:
        data, start, cache = f"{folder}/data", f"{folder}/start.npz", processes.new_cache(Path(folder))
        source = [str(flags.samples / "multiview" / "fashion_3view_1000.mat")]
        processes.call(
            "data.real", {"dataset": "multiview", "source": source, "options": {}, "sites": (), "out": data}
        )
        settings = _SETTINGS | {"data": data} | (_QUICK if flags.quick else {})
        for _ in range(flags.repeats):
            result.ours.append(
                processes.call("ours_multiview.one_round", {"settings": settings, "out": start}, cache)
            )
            if peer.python:
                result.peers[peer].append(
                    processes.call("peers.torch_hfmvc.one_round", {"path": start}, python=peer.python)
                )
    console.print_machine(flags.quick)
    console.print_table(HEADER, list(result.rows()))
    sys.exit(not result.agrees(result.peers[peer]))


if __name__ == "__main__":
    main()
