"""Inputs that stay on the host, for data beyond a device's memory."""

import collections
import concurrent.futures
import threading

import jax
import numpy as np

_BATCHES_AHEAD = 16  # Room for every device's next batch, and for those that a loop's end leaves unclaimed.


@jax.tree_util.register_static
class Stream:
    """Takes the place of `Examples.inputs`. The program asks for one batch at a time, and names the next."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array
        self._readers = concurrent.futures.ThreadPoolExecutor(4)
        self._ahead: collections.OrderedDict[tuple, concurrent.futures.Future] = collections.OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._array)

    def __call__(self, rows: jax.Array, upcoming: jax.Array | None) -> jax.Array:
        form = jax.ShapeDtypeStruct(
            (len(rows), *self._array.shape[1:]), jax.dtypes.canonicalize_dtype(self._array.dtype)
        )
        return jax.pure_callback(self._serve, form, rows, upcoming, vmap_method="broadcast_all")

    def _serve(self, rows: jax.Array, upcoming: jax.Array | None) -> np.ndarray:
        now, later = np.array(rows), None if upcoming is None else np.array(upcoming)
        with self._lock:
            ready = self._ahead.pop((now.shape, now.tobytes()), None)
            if later is not None:
                self._ahead[later.shape, later.tobytes()] = self._readers.submit(self._read, later)
            while len(self._ahead) > _BATCHES_AHEAD:
                self._ahead.popitem(last=False)
        return self._read(now) if ready is None else ready.result()

    def _read(self, rows: np.ndarray) -> np.ndarray:
        batch = self._array[np.clip(rows, 0, len(self._array) - 1)]
        return batch.astype(jax.dtypes.canonicalize_dtype(batch.dtype), copy=False)
