"""A run of float32 values as one of LLVM's vectors, which numba has no type for.

LLVM maps them to whatever registers the CPU has. Their width changes no result, since each lane
is computed on its own.
"""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model

# The most lanes of which six sums, and what is added to them, fit in the CPU's registers.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
WIDEST = 64 if "+avx512f" in _FEATURES else 16
_INT = ir.IntType(32)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__(f"lanes{width}")
        self.width = width

    @property
    def vector(self) -> Any:
        return ir.VectorType(ir.FloatType(), self.width)


register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


@intrinsic(prefer_literal=True)
def zeros(_: Any, width: Any) -> Any:
    """`width` must be a constant."""
    kind = _Lanes(width.literal_value)
    return kind(width), lambda *_: kind.vector(None)


@intrinsic
def load(_: Any, array: Any, start: Any, count: Any, rest: Any) -> Any:
    """array.flat[start : start + count], filled up from the lanes `rest`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _place(context, builder, signature, values)
        return _call(builder, f"masked.load.v{rest.width}f32.p0", rest.vector, *place, values[3])

    return rest(array, types.intp, types.intp, rest), generate


@intrinsic
def store(_: Any, array: Any, start: Any, count: Any, lanes: Any) -> Any:
    """array.flat[start : start + count] = lanes[:count]"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = _place(context, builder, signature, values)
        _call(builder, f"masked.store.v{lanes.width}f32.p0", ir.VoidType(), values[3], *place)

    return types.void(array, types.intp, types.intp, lanes), generate


@intrinsic
def multiply_add(_: Any, factor: Any, lanes: Any, total: Any) -> Any:
    """factor * lanes + total, rounded once on every CPU."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factors = _repeat(builder, values[0], lanes.width)
        return _call(builder, f"fma.v{lanes.width}f32", lanes.vector, factors, *values[1:])

    return lanes(types.float32, lanes, lanes), generate


def _place(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any, Any]:
    """A pointer, its alignment, and which lanes it stands for."""
    data, lanes = (
        context.make_array(signature.args[0])(context, builder, values[0]).data,
        signature.args[3],
    )
    pointer = builder.bitcast(builder.gep(data, [values[1]]), lanes.vector.as_pointer())
    count = _repeat(builder, builder.trunc(values[2], _INT), lanes.width)
    return pointer, _INT(4), builder.icmp_signed("<", count.type(list(range(lanes.width))), count)


def _repeat(builder: Any, value: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, width)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, width)(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments)
