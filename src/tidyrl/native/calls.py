"""Calls of numba functions that are prepared once, and then made without Python.

numba finds out the type of every argument at every call. A Call does that once, and keeps the
arguments as the machine words that the function's code takes.
"""

import struct
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.extending import intrinsic

from tidyrl.core.step import Array
from tidyrl.native.machine import NAME, machine

_WORD = ir.IntType(64)
_FORMATS = {"double": "<d", "float": "<f4x"}

# numba's functions take a place for their result and one for an exception, and return a status.
_ENTRY = """
define i32 {name}(ptr %result, ptr %exception, ptr %words) {{
  %nothing = alloca i64
  %function = load ptr, ptr %words
  {loads}
  %status = call i32 %function(ptr {result}, ptr %exception{arguments})
  ret i32 %status
}}
"""


class Call:
    """A numba function with its arguments: arrays, numbers and tuples of those.

    The function returns nothing or a bool. The arrays are used where they lie, at every call.
    """

    def __init__(self, function: Any, *arguments: Any, any_layout: bool = False) -> None:
        """With `any_layout`, one compilation serves arrays of all strides."""
        self.function, self.arguments = function, arguments
        kinds = tuple(map(typeof, arguments))
        if any_layout:
            kinds = tuple(k.copy(layout="A") if isinstance(k, types.Array) else k for k in kinds)
        self.entry, address, formats = _prepared(function, kinds)
        pairs = zip(formats, _flattened(arguments), strict=True)
        packed = b"".join(struct.pack(form, value) for form, value in pairs)
        self.words = np.frombuffer(struct.pack("<q", address) + packed, np.int64)


@cache
def _prepared(function: Any, kinds: tuple[Any, ...]) -> tuple[int, int, list[str]]:
    """The address of code that unpacks the words, the function's own, and each word's format."""
    signature = typeof(function).get_call_type(function.typingctx, kinds, {})
    if signature.return_type not in (types.none, types.boolean):
        raise TypeError(f"{function.__name__} returns {signature.return_type}, and must not")
    code = function.overloads[signature.args]
    taken = code.target_context.get_arg_packer(signature.args).argument_types
    words = [
        "ptr" if isinstance(parameter, ir.PointerType) else str(parameter) for parameter in taken
    ]
    loads = (
        f"%at{n} = getelementptr i64, ptr %words, i64 {n + 1}\n%word{n} = load {kind}, ptr %at{n}"
        for n, kind in enumerate(words)
    )
    text = _ENTRY.format(
        name=NAME,
        loads="\n".join(loads),
        result="%result" if signature.return_type == types.boolean else "%nothing",
        arguments="".join(f", {kind} %word{n}" for n, kind in enumerate(words)),
    )
    address = code.library.get_pointer_to_function(code.fndesc.llvm_func_name)
    return machine().load([text])[0], address, [_FORMATS.get(kind, "<q") for kind in words]


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from _flattened(item)
    elif isinstance(value, np.ndarray):
        # The first two words are an array's owners. With none, no references are counted.
        yield from (0, 0, value.size, value.itemsize, value.ctypes.data)
        yield from (*value.shape, *value.strides)
    elif isinstance(value, int | float | np.integer | np.floating | np.bool_):
        yield value.item() if isinstance(value, np.generic) else value
    else:
        raise TypeError(f"a {type(value).__name__} is no array, number or tuple")


def bytes_of(array: Array, axes: int = 1) -> Array:
    """A view of a contiguous array's bytes, with all but its first `axes` as one axis."""
    assert array.flags.c_contiguous
    kept = array.shape[:axes]
    return np.ndarray((*kept, array.nbytes // max(int(np.prod(kept)), 1)), np.uint8, array)


@intrinsic
def enter(_: Any, entry: Any, words: Any) -> Any:
    """Make a Call from compiled code, given its entry and its words' address.

    Exceptions pass on.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        convention, signature = context.call_conv, (types.boolean, [types.voidptr])
        kind = convention.get_function_type(*signature)
        function = builder.inttoptr(values[0], kind.as_pointer())
        pointer = builder.inttoptr(values[1], cgutils.voidptr_t)
        status, result = convention.call_function(builder, function, *signature, [pointer])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return types.boolean(types.int64, types.int64), emit


@intrinsic
def call_c(_: Any, address: Any, arguments: Any) -> Any:
    """In compiled code: call the C function at an address, which takes and gives 64-bit words."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        words = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(_WORD, [_WORD] * len(words))
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), words)

    return types.int64(types.int64, types.UniTuple(types.int64, len(arguments))), emit


@intrinsic
def ticks(_: Any) -> Any:
    """In compiled code: the CPU's time counter, whose rate is steady and unknown."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        kind = ir.FunctionType(_WORD, [])
        read = cgutils.get_or_insert_function(builder.module, kind, "llvm.readcyclecounter")
        return builder.call(read, [])

    return types.int64(), emit
