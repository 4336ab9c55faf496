"""The graph of a traced function, and its element-wise operations.

Nodes never change, and equal ones are the same object, so nothing is computed twice.

    state, argument, constant, iota     the leaves
    view, assemble, take, scatter       move elements (movement.py)
    sum, max, product                   reduce (reductions.py)
    convolve                            slides weights over images (convolution.py)
    track, detach                       start and stop the gradient
    all others                          are element-wise, on arguments of the node's own shape
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

Shape: TypeAlias = tuple[int, ...]
BOOL, INT, FLOAT, DOUBLE = map(np.dtype, (bool, np.int64, np.float32, np.float64))
LEAVES = frozenset({"state", "argument", "constant", "iota"})
# These give their argument's own elements.
ALIASES = frozenset({"view", "track", "detach"})
_COMPARISONS = frozenset({"less", "less_equal", "equal"})
_FLOAT_VALUED = {"divide", "sqrt", "tanh", "sigmoid", "sin", "cos", "erf"}
_FLOAT_VALUED |= {"exp", "expm1", "log", "log1p"}
_LACKING = {("subtract", BOOL), ("negate", BOOL), ("erf", DOUBLE)}
_OF_NUMBER = {bool: BOOL, int: INT, float: FLOAT}
_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2}


class UnsupportedError(Exception):
    """What the compiler cannot do. torch does it instead."""


class Mapping(NamedTuple):
    """Where each element of a view lies in its source.

    The source's index is `starts`, plus a step along one of its axes for each step of the view.
    """

    starts: tuple[int, ...]
    # For each axis of the view: an axis of the source and a step, or None where it repeats.
    axes: tuple[tuple[int, int] | None, ...]

    def then(self, outer: "Mapping") -> "Mapping":
        """The mapping of a view of this view."""
        starts = list(self.starts)
        for start, along in zip(outer.starts, self.axes, strict=True):
            if along:
                starts[along[0]] += start * along[1]
        axes = []
        for step in outer.axes:
            along = step and self.axes[step[0]]
            axes.append((along[0], along[1] * step[1]) if along and step else None)
        return Mapping(tuple(starts), tuple(axes))

    def box(self, shape: Shape) -> list[tuple[int, int]]:
        """The lowest and the highest index that a view of this shape reaches on each axis."""
        box = [[start, start] for start in self.starts]
        for size, along in zip(shape, self.axes, strict=True):
            if along:
                box[along[0]][along[1] > 0] += (size - 1) * along[1]
        return [(low, high) for low, high in box]

    def repeated_axes(self, shape: Shape) -> list[int]:
        return [axis for axis, size in enumerate(shape) if size > 1 and not self.axes[axis]]


@lru_cache(4096)
def identity(shape: Shape) -> Mapping:
    axes = tuple((axis, 1) if size != 1 else None for axis, size in enumerate(shape))
    return Mapping((0,) * len(shape), axes)


class Node:
    __slots__ = ("__weakref__", "arguments", "detail", "dtype", "needs_gradient", "op", "shape")

    def __init__(
        self, op: str, arguments: tuple["Node", ...], shape: Shape, dtype: np.dtype, detail: Any
    ) -> None:
        self.op, self.arguments, self.detail = op, arguments, detail
        self.shape, self.dtype = shape, dtype
        self.needs_gradient: bool = op == "track" or (
            dtype.kind == "f"
            and op != "detach"
            and any(argument.needs_gradient for argument in arguments)
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def value(self) -> Any:
        """A constant's number, and otherwise None."""
        return self.detail if self.op == "constant" else None

    def __add__(self, other: "Operand") -> "Node":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Node":
        return apply("subtract", self, other)

    def __rsub__(self, other: "Operand") -> "Node":
        return apply("subtract", other, self)

    def __mul__(self, other: "Operand") -> "Node":
        return apply("multiply", self, other)

    def __truediv__(self, other: "Operand") -> "Node":
        return apply("divide", self, other)

    def __rtruediv__(self, other: "Operand") -> "Node":
        return apply("divide", other, self)

    def __neg__(self) -> "Node":
        return apply("negate", self)

    def __abs__(self) -> "Node":
        return apply("abs", self)

    def __lt__(self, other: "Operand") -> "Node":
        return apply("less", self, other)

    def __le__(self, other: "Operand") -> "Node":
        return apply("less_equal", self, other)

    def __gt__(self, other: "Operand") -> "Node":
        return apply("less", other, self)

    def __ge__(self, other: "Operand") -> "Node":
        return apply("less_equal", other, self)

    def __and__(self, other: "Operand") -> "Node":
        return apply("and", self, other)

    def __or__(self, other: "Operand") -> "Node":
        return apply("or", self, other)

    def __xor__(self, other: "Operand") -> "Node":
        return apply("xor", self, other)

    def __invert__(self) -> "Node":
        return self ^ (True if self.dtype == BOOL else -1)

    __radd__, __rmul__ = __add__, __mul__


Operand: TypeAlias = Node | float
_nodes: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()


def node(
    op: str, arguments: Sequence[Node], shape: Shape, dtype: np.dtype, detail: Hashable = None
) -> Node:
    if 0 in shape and op != "constant":
        return constant(0, shape, dtype)
    key = (op, tuple(arguments), shape, dtype, detail)
    if (known := _nodes.get(key)) is None:
        known = _nodes[key] = Node(*key)
    return known


def constant(value: float, shape: Shape, dtype: np.dtype) -> Node:
    """A constant node. Its value is rounded to the dtype, and -0 counts as 0."""
    return node("constant", (), shape, dtype, _rounded(value, dtype))


@lru_cache(4096)
def _rounded(value: float, dtype: np.dtype) -> Any:
    with np.errstate(over="ignore"):
        rounded = np.array(value).astype(dtype).item()
    return math.nan if math.isnan(rounded) else rounded or type(rounded)()


def iota(shape: Shape, axis: int) -> Node:
    """Each element's own index along the axis."""
    axes = tuple((0, 1) if other == axis else None for other in range(len(shape)))
    return view(node("iota", (), (shape[axis],), INT), shape, Mapping((0,), axes))


def view(source: Node, shape: Shape, mapping: Mapping) -> Node:
    if source.op == "constant":
        return node("constant", (), shape, source.dtype, source.detail)
    if source.op == "view":
        source, mapping = source.arguments[0], source.detail.then(mapping)
    axes = tuple(
        along if size != 1 else None for size, along in zip(shape, mapping.axes, strict=True)
    )
    mapping = Mapping(mapping.starts, axes)
    if shape == source.shape and mapping == identity(shape):
        return source
    if (
        source.op == "assemble"
        and 0 not in shape
        and (part := _from_one_part(source, shape, mapping))
    ):
        return part
    return node("view", [source], shape, source.dtype, mapping)


def overlap(first: Sequence[tuple[int, int]], second: Sequence[tuple[int, int]]) -> bool:
    """Whether two boxes do."""
    return all(a <= d and c <= b for (a, b), (c, d) in zip(first, second, strict=True))


def _from_one_part(whole: Node, shape: Shape, mapping: Mapping) -> Node | None:
    """View only one part of a concatenation, if a slice needs no other."""
    wanted = mapping.box(shape)
    for part, place in reversed(list(zip(whole.arguments, whole.detail, strict=True))):
        if overlap(box := place.box(part.shape), wanted):
            is_inside = all(a <= c and d <= b for (a, b), (c, d) in zip(box, wanted, strict=True))
            if not is_inside or part.ndim != whole.ndim or place.axes != identity(part.shape).axes:
                return None
            starts = tuple(a - b for a, b in zip(mapping.starts, place.starts, strict=True))
            return view(part, shape, Mapping(starts, mapping.axes))
    return None


def broadcast(source: Node, shape: Shape) -> Node:
    if source.shape == shape:
        return source
    if np.broadcast_shapes(source.shape, shape) != shape:
        raise ValueError(f"{source.shape} does not broadcast to {shape}")
    axes = (None,) * (len(shape) - source.ndim) + identity(source.shape).axes
    return view(source, shape, Mapping((0,) * source.ndim, axes))


def detach(source: Node) -> Node:
    return node("detach", [source], source.shape, source.dtype) if source.needs_gradient else source


def track(source: Node) -> Node:
    """The same values, as a variable of their own."""
    return Node("track", (source,), source.shape, source.dtype, None) if source.size else source


def cast(source: Operand, dtype: np.dtype) -> Node:
    if not isinstance(source, Node):
        return constant(source, (), dtype)
    if source.dtype == dtype:
        return source
    if source.op == "constant":
        return constant(source.value, source.shape, dtype)
    return _elementwise("cast", [source], dtype)


def promoted(operands: Iterable[Operand]) -> np.dtype:
    """The dtype of a result.

    As in torch: a number counts only if it is of a higher kind, and so does a 0-d tensor.
    """

    def rank(operand: Operand) -> tuple[int, int, np.dtype]:
        if isinstance(operand, Node):
            dtype, weight = operand.dtype, 2 if operand.shape else 1
        else:
            dtype, weight = _OF_NUMBER[type(operand)], 0
        return _KINDS[dtype.kind], weight, dtype

    ranks = [rank(operand) for operand in operands]
    best = max(ranking[:2] for ranking in ranks)
    dtypes = {ranking[2] for ranking in ranks if ranking[:2] == best}
    return dtypes.pop() if len(dtypes) == 1 else np.result_type(*dtypes)


def apply(op: str, *operands: Operand) -> Node:
    """An element-wise operation, with torch's broadcasting and promotion."""
    dtype = promoted(operands)
    if op in _FLOAT_VALUED and dtype.kind != "f":
        dtype = FLOAT
    if dtype == np.float16 or (op, dtype) in _LACKING:
        raise UnsupportedError(f"{op} in {dtype}")
    if dtype == BOOL:
        op = {"add": "or", "multiply": "and"}.get(op, op)
    arguments = [cast(operand, dtype) for operand in operands]
    if (neutral := {"add": 0, "multiply": 1}.get(op)) is not None:
        for kept, other in (arguments, arguments[::-1]):
            if other.value == neutral:
                return broadcast(kept, np.broadcast_shapes(kept.shape, other.shape))
    return _elementwise(op, arguments, BOOL if op in _COMPARISONS else dtype)


def where(condition: Node, chosen: Operand, otherwise: Operand) -> Node:
    dtype = promoted([chosen, otherwise])
    arguments = [cast(condition, BOOL), cast(chosen, dtype), cast(otherwise, dtype)]
    return _elementwise("where", arguments, dtype)


def equal(first: Operand, second: Operand) -> Node:
    return apply("equal", first, second)


def _elementwise(op: str, arguments: Sequence[Node], dtype: np.dtype) -> Node:
    shapes = {argument.shape for argument in arguments}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    arguments = [broadcast(argument, shape) for argument in arguments]
    # Work on rearranged elements is done where they lie, which saves copying them there and back.
    first, *others = [argument for argument in arguments if argument.op != "constant"] or arguments
    if first.op == "view" and not first.detail.repeated_axes(shape):
        own = first.arguments[0].shape
        if first.size == math.prod(own) and all(
            other.op == "view" and other.detail == first.detail and other.arguments[0].shape == own
            for other in others
        ):
            sources = [
                argument.arguments[0]
                if argument.arguments
                else constant(argument.value, own, argument.dtype)
                for argument in arguments
            ]
            return view(node(op, sources, own, dtype), shape, first.detail)
    return node(op, arguments, shape, dtype)


def in_order(outputs: Iterable[Node]) -> list[Node]:
    """Every node that the outputs need, each after its arguments."""
    order, seen = [], set()
    stack = [(output, False) for output in reversed(list(outputs))]
    while stack:
        current, is_ready = stack.pop()
        if is_ready:
            order.append(current)
        elif current not in seen:
            seen.add(current)
            stack.append((current, True))
            stack.extend((argument, False) for argument in reversed(current.arguments))
    return order
