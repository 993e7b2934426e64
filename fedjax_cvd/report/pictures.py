"""Arrays that a sweep left for the report, and pixels as a part of a page."""

import base64
import io
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedjax_cvd.errors import UserError

PIXELS = 280


def load(path: Path, fields: Sequence[str]) -> dict[str, np.ndarray]:
    """Empty if there is no such file."""
    if not path.is_file():
        return {}
    try:
        with path.open("rb") as handle, np.load(handle, allow_pickle=False) as file:
            return {name: file[name] for name in fields}
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is damaged ({error}). Delete it, or run the sweep command again.") from error


def stretched(inputs: np.ndarray) -> np.ndarray:
    """From 0 to 255."""
    pixels = np.nan_to_num(inputs.astype(float))
    return 255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)


def frame(pixels: np.ndarray) -> str:
    """A `(height, width, channels)` picture as a data URL, in grey unless it has three channels."""
    step = max(1, max(pixels.shape[:2]) // PIXELS)
    return png((pixels if pixels.shape[-1] == 3 else pixels[..., 0])[::step, ::step])


def png(pixels: np.ndarray, palette: bytes | None = None) -> str:
    """A data URL. With a palette, the pixels are its indices, and the first is transparent."""
    from PIL import Image

    image, file = Image.fromarray(pixels.astype(np.uint8)), io.BytesIO()
    if palette:
        image.putpalette(palette)
        image.info["transparency"] = 0
    image.save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
