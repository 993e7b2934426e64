"""Views of the same samples, from a MATLAB file."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import scipy.io

from fedjax_cvd.data.description import Description
from fedjax_cvd.data.reader import RawInputs, Reading, Source
from fedjax_cvd.data.storage import Writer
from fedjax_cvd.errors import UserError


def read(sources: Sequence[Source], writer: Writer) -> Reading:
    """Several views of the same samples, for clustering."""
    file = scipy.io.loadmat(sources[0].path)
    views = {key: file[key] for key in sorted(file) if re.fullmatch(r"X\d", key)}
    if not views:
        key = "X" if "X" in file else "data"
        views = {f"{key}{at + 1}": view for at, view in enumerate(file[key].ravel())}
    labels = next(file[key] for key in ("Y", "y", "truelabel") if key in file)
    names, targets = np.unique(
        (labels.flat[0] if labels.dtype == object else labels).ravel(), return_inverse=True
    )
    count = len(targets)
    flat = [(view if len(view) == count else view.T).reshape(count, -1) for view in views.values()]
    writer.add(inputs=np.hstack(flat).astype(np.float32), targets=targets.astype(np.int32))
    description = Description(
        kind="multiview",
        name=sources[0].path.stem,
        task="clustering",
        labels=tuple(map(str, names)),
        sites=("all",),
        views=tuple(view.shape[1] for view in flat),
        preprocessing={"view_names": list(views)},
    )
    numbers = np.arange(1, count + 1)
    records = {"site": ["all"] * count, "record": numbers, "patient": numbers, "split": ["train"] * count}
    return Reading(description, records | {"labels": names[targets]})


def read_inputs(path: Path, description: Description) -> Iterator[RawInputs]:
    raise UserError(
        "A clustering sweep has no `predict`: each sample's cluster is in the work directory's clusters/ "
        "folder. For new samples, run `prepare` and a sweep on them."
    )
