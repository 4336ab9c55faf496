"""The backward pass, by rules of our own, so that its bytes follow no library's version."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

from tidyrl.compiler import convolution
from tidyrl.compiler.graph import (
    Mapping,
    Node,
    Operand,
    apply,
    broadcast,
    cast,
    constant,
    equal,
    in_order,
    view,
    where,
)
from tidyrl.compiler.movement import (
    Part,
    concatenate,
    over_zeros,
    overwrite,
    parts_overlap,
    scatter,
    take,
    transpose,
)
from tidyrl.compiler.reductions import product, total


def _share(grad: Node, own: Node, other: Node) -> Node:
    """One side's share of a maximum's gradient. At a tie, each side gets half."""
    return where(own < other, 0, where(equal(own, other), grad * 0.5, grad))


def _of_max(grad: Node, result: Node, x: Node) -> Sequence[Node]:
    is_highest = equal(x, result)
    axes = [axis for axis, size in enumerate(result.shape) if size == 1]
    return [where(is_highest, grad / total(cast(is_highest, x.dtype), axes, keep=True), 0)]


def _of_assemble(grad: Node, result: Node, *values: Node) -> Sequence[Node]:
    """The gradient of each part. A part gets nothing where a later one has been written over it."""
    parts, grads = list(zip(values, result.detail, strict=True)), []
    for index, (value, place) in enumerate(parts):
        own = grad
        for later in parts[index + 1 :] if value.needs_gradient else ():
            if parts_overlap((value, place), later):
                own = overwrite(own, (constant(0, later[0].shape, grad.dtype), later[1]))
        grads.append(view(own, value.shape, place))
    return grads


# From the result's gradient g, the result y and the arguments, to the gradient of each of those.
RULES: dict[str, Callable[..., Sequence[Operand]]] = {
    "add": lambda g, y, a, b: (g, g),
    "subtract": lambda g, y, a, b: (g, -g),
    "multiply": lambda g, y, a, b: (g * b, g * a),
    "divide": lambda g, y, a, b: (g / b, -g * y / b),
    "maximum": lambda g, y, a, b: (_share(g, a, b), _share(g, b, a)),
    "where": lambda g, y, condition, a, b: (0, where(condition, g, 0), where(condition, 0, g)),
    "negate": lambda g, y, x: (-g,),
    "abs": lambda g, y, x: (where(x < 0, -g, where(x > 0, g, 0)),),
    "relu": lambda g, y, x: (where(y > 0, g, 0),),
    "track": lambda g, y, x: (),
    "floor": lambda g, y, x: (),
    "round": lambda g, y, x: (),
    "cast": lambda g, y, x: (cast(g, x.dtype),),
    "sqrt": lambda g, y, x: (g / (y * 2),),
    "exp": lambda g, y, x: (g * y,),
    "log": lambda g, y, x: (g / x,),
    "log1p": lambda g, y, x: (g / (x + 1),),
    "expm1": lambda g, y, x: (g * (y + 1),),
    "tanh": lambda g, y, x: (g * (1 - y * y),),
    "sigmoid": lambda g, y, x: (g * y * (1 - y),),
    "sin": lambda g, y, x: (g * apply("cos", x),),
    "cos": lambda g, y, x: (-g * apply("sin", x),),
    "erf": lambda g, y, x: (g * apply("exp", -x * x) * (2 / math.sqrt(math.pi)),),
    "sum": lambda g, y, x: (broadcast(g, x.shape),),
    "max": _of_max,
    "convolve": convolution.gradients_of,
    "assemble": _of_assemble,
    "take": lambda g, y, x, *indices: (scatter(g, indices, x.shape),),
    "scatter": lambda g, y, x, *indices: (take(g, indices, x.shape),),
}


class _Gradient:
    """What a node's users have passed back. Like terms are joined before they are added."""

    def __init__(self) -> None:
        self.terms: list[Node] = []
        # From its views: in layers of parts that do not overlap.
        self.layers: list[list[Part]] = []
        # From its products as a right side, as a recurrent cell's weight is at every step.
        self.factors: list[tuple[Node, Node]] = []

    def add_view(self, grad: Node, mapping: Mapping) -> None:
        if repeated := mapping.repeated_axes(grad.shape):
            grad = total(grad, repeated, keep=True)
        part = (grad, mapping)
        for layer in self.layers:
            if not any(parts_overlap(part, other) for other in layer):
                layer.append(part)
                return
        self.layers.append([part])

    def total(self, of: Node) -> Node:
        terms = [*self.terms, *(over_zeros(of.shape, layer) for layer in self.layers)]
        if self.factors:
            grads, lefts = (
                transpose(concatenate(factors, 0)) for factors in zip(*self.factors, strict=True)
            )
            terms.append(product(grads, lefts))
        return reduce(add, terms) if terms else constant(0, of.shape, of.dtype)


def gradients(loss: Node, wanted: Sequence[Node]) -> list[Node]:
    """The gradient of a single number for each of the wanted nodes."""
    order, leads_there = in_order([loss]), set(wanted)
    for node in order:
        if node.needs_gradient and not leads_there.isdisjoint(node.arguments):
            leads_there.add(node)
    passed: defaultdict[Node, _Gradient] = defaultdict(_Gradient)
    passed[loss].terms.append(constant(1, loss.shape, loss.dtype))
    for node in reversed(order):
        if node not in passed or leads_there.isdisjoint(node.arguments):
            continue
        grad = passed[node].total(node)
        if node.op == "view":
            passed[node.arguments[0]].add_view(grad, node.detail)
        elif node.op == "product":
            left, right = node.arguments
            passed[left].terms.append(product(grad, transpose(right)))
            passed[right].factors.append((grad, left))
        elif node.needs_gradient:
            grads = RULES[node.op](grad, node, *node.arguments)
            for argument, own in zip(node.arguments, grads, strict=False):
                if argument in leads_there and isinstance(own, Node):
                    passed[argument].terms.append(own)
    return [passed[target].total(target) for target in wanted]
