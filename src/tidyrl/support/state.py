"""Weights and state on disk, as safetensors and JSON. Data only, never a pickle."""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tidyrl.core.protocols import State
from tidyrl.core.step import Array
from tidyrl.support.files import hash_file, sha256, write_atomically
from tidyrl.support.nested import from_json, spell_keys

WEIGHTS_FILE = "weights.safetensors"
_ARRAYS_FILE = "state.safetensors"
_TREE_FILE = "state.json"
STATE_FILES = (WEIGHTS_FILE, _ARRAYS_FILE, _TREE_FILE)


class BufferChunk:
    """Arrays of a large state, such as a replay buffer, that no longer change.

    Its file is named by its hash. So a run's checkpoints share it, and a state that names it
    vouches for what it holds. It holds no copy of the arrays, but a way to `read` them.
    """

    def __init__(self, read: Callable[[], dict[str, Array]], sha256: str | None = None) -> None:
        """The hash is known once it has been stored."""
        self.read, self.sha256 = read, sha256
        # The size and the times of its file, when that was last known to be whole.
        self.stat: tuple[int, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the arrays themselves, which another rank needs."""
        return BufferChunk, (self.read().copy, self.sha256)


def chunk_file(folder: Path, sha256: str) -> Path:
    return folder / f"{sha256}.safetensors"


def save_state(
    folder: Path, weights: dict[str, Array], state: State, chunks: Path | None = None
) -> None:
    """Write the weights and the state.

    `chunks` is the folder for buffer chunks, if not beside them.
    """
    tree, arrays = encode_state(state, partial(_store, chunks or folder))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _TREE_FILE).write_text(tree, encoding="utf-8")
    (folder / _ARRAYS_FILE).write_bytes(encode_arrays(arrays))
    (folder / WEIGHTS_FILE).write_bytes(encode_arrays(weights))


def store_chunks(folder: Path, state: State) -> None:
    encode_state(state, partial(_store, folder))


def _store(folder: Path, chunk: BufferChunk) -> str:
    """Write it, unless its file is whole. That is read only if something has touched it."""
    if not (chunk.sha256 and _is_whole(chunk_file(folder, chunk.sha256), chunk)):
        chunk.sha256 = sha256(data := encode_arrays(chunk.read()))
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(chunk_file(folder, chunk.sha256), data)
    chunk.stat = _stat(chunk_file(folder, chunk.sha256))
    return chunk.sha256


def _is_whole(path: Path, chunk: BufferChunk) -> bool:
    return path.exists() and (_stat(path) == chunk.stat or hash_file(path) == chunk.sha256)


def _stat(path: Path) -> tuple[int, ...]:
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def chunks_named(folder: Path) -> list[str]:
    """The hashes of a state's chunks. A damaged state names as many as can still be made out."""
    text = (folder / _TREE_FILE).read_bytes() if (folder / _TREE_FILE).is_file() else b""
    return [name.decode() for name in re.findall(rb'\{"\$piece": "([0-9a-f]{64})"\}', text)]


def encode_state(
    state: State, store: Callable[[BufferChunk], str] = lambda _: ""
) -> tuple[str, dict[str, Array]]:
    """Encode a state as JSON, in which a mark stands for each array and each chunk."""
    arrays: dict[str, Array] = {}

    def set_aside(value: Any) -> dict[str, str]:
        if isinstance(value, BufferChunk):
            return {"$piece": store(value)}
        mark = "$scalar" if isinstance(value, np.generic) else "$array"
        place = {"on": "gpu"} if getattr(value, "is_cuda", False) else {}
        if hasattr(value, "detach"):
            mark, value = "$tensor", value.detach().cpu().numpy()
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biuf":
            raise TypeError(f"a checkpoint cannot hold a {type(value).__name__}")
        arrays[name := str(len(arrays))] = np.asarray(value)
        return {mark: name} | place

    return json.dumps(spell_keys(state), default=set_aside), arrays


def load_weights(folder: Path) -> dict[str, Array]:
    return _read_arrays(folder / WEIGHTS_FILE)


def load_state(folder: Path, chunks: Path | None = None, gpu: Any = "cpu") -> State:
    """Read a state. `gpu` is the device for the tensors that were on a GPU."""
    arrays = _read_arrays(folder / _ARRAYS_FILE)
    files = {name: chunk_file(chunks or folder, name) for name in chunks_named(folder)}

    def put_back(node: dict[str, Any]) -> Any:
        if "$tensor" in node:
            import torch

            return torch.from_numpy(arrays[node["$tensor"]]).to(gpu if "on" in node else "cpu")
        if "$piece" in node:
            return BufferChunk(partial(_read_arrays, files[node["$piece"]]), node["$piece"])
        if "$scalar" in node:
            return arrays[node["$scalar"]][()]
        return arrays[node["$array"]] if "$array" in node else node

    return from_json(json.loads((folder / _TREE_FILE).read_bytes(), object_hook=put_back))


# safetensors is imported on use, so that learning itself needs only torch and numpy.
def encode_arrays(arrays: dict[str, Array]) -> bytes:
    from safetensors.numpy import save

    return save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def _read_arrays(path: Path) -> dict[str, Array]:
    from safetensors.numpy import load

    return {name: array.copy() for name, array in load(path.read_bytes()).items()}
