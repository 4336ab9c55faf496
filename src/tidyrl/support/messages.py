"""What a run's own processes send each other. Nothing that is stored is ever pickled."""

import io
import pickle
from typing import Any

import numpy as np


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Pickle a plain array by its bytes. numpy's own way takes several times as long for a
        small one.
        """
        if type(value) is np.ndarray and value.dtype.kind in "biuf":
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        return NotImplemented


def pickled(message: Any) -> memoryview:
    _Pickler(data := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(message)
    return data.getbuffer()
