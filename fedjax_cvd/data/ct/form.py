"""The one orientation, size and unit in which scans are stored.

A scan is `(depth, height, width)` in Hounsfield units. Its axes run from the feet to the head, from the
front to the back, and from the patient's right to their left: each slice lies as a radiologist views it.
"""

import dataclasses
from typing import Annotated

import numpy as np

from fedjax_cvd.settings import About

Size = Annotated[int, About("the stored height and width in pixels", at_least=8, at_most=1024)]
Slices = Annotated[int, About("the number of slices stored for each scan", at_least=2, at_most=512)]
AIR, DENSEST = -1024, 3071


@dataclasses.dataclass(frozen=True)
class Form:
    size: int
    slices: int

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.slices, self.size, self.size, 1

    def bytes_for(self, scans: int) -> int:
        return 2 * scans * self.slices * self.size**2


def stored(values: np.ndarray) -> np.ndarray:
    """Hounsfield units in their narrow type, with a channel axis."""
    return np.rint(values.clip(AIR, DENSEST)).astype(np.int16)[..., None]
