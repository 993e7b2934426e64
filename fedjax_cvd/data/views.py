"""What a summary says of views that lie side by side in one array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedjax_cvd.data.description import Description

_UNEVEN = 10  # Times.


def summary(description: Description, inputs: np.ndarray) -> dict[str, Any]:
    """Each view's name and range, and the notes with a warning if runs would meet very different scales."""
    names = description.preprocessing.get("view_names") or numbered(description.views)
    starts = np.cumsum([0, *description.views[:-1]])
    lows, highs = np.minimum.reduceat(inputs.min(0), starts), np.maximum.reduceat(inputs.max(0), starts)
    spans = highs.astype(float) - lows
    notes = [
        f"Warning: every value of the view {names[at]} is the same." for at in np.flatnonzero(spans == 0)
    ]
    narrow, wide = np.where(spans > 0, spans, np.inf).argmin(), spans.argmax()
    if description.scaling == "none" and spans[wide] > _UNEVEN * spans[narrow]:
        notes.append(
            f"Warning: the views differ greatly in scale: the range of {names[wide]} is "
            f"{spans[wide] / spans[narrow]:,.0f} times that of {names[narrow]}. "
            "`sweep --scaling=min-max` puts every feature on 0 to 1."
        )
    return {
        "view_names": list(names),
        "view_ranges": np.column_stack([lows, highs]).tolist(),
        "notes": (*description.notes, *notes),
    }


def numbered(views: Sequence[int]) -> list[str]:
    return [f"view{number + 1}" for number in range(len(views))]
