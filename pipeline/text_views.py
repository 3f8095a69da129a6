"""A column of texts that lie in one buffer, made without copying them or a Python object each."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# Arrow keeps a text of up to this many bytes in its view, and of any other the first four.
_INLINE = 12


def views_of(data: bytes, starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> pa.Array:
    """As binary: nothing here shows that the bytes are UTF-8. `data` is under 2 GB."""
    views = np.zeros((len(starts), 4), np.int32)
    views[:, 0] = lengths
    is_long = lengths > _INLINE
    if is_long.any():
        words = np.ndarray(len(data) - 3, np.int32, data, strides=(1,))
        views[:, 1] = words[np.where(is_long, starts, 0)]
        views[:, 3] = starts
    if (short := np.flatnonzero(~is_long)).size and data:
        steps = np.arange(_INLINE)
        found = np.frombuffer(data, np.uint8).take(starts[short, None] + steps, mode="clip")
        views.view(np.uint8)[short, 4:] = np.where(steps < lengths[short, None], found, 0)
    buffers = [None, pa.py_buffer(views), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary_view(), len(starts), buffers)
