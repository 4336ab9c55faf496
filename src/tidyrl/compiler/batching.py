"""From the graph of one member to that of many, each with its own inputs and weights."""

from collections.abc import Sequence

from tidyrl.compiler.graph import (
    Mapping,
    Node,
    UnsupportedError,
    broadcast,
    in_order,
    iota,
    node,
    view,
)
from tidyrl.compiler.movement import assemble, transpose
from tidyrl.compiler.reductions import matmul


def batched(outputs: Sequence[Node], inputs: dict[Node, Node], size: int) -> list[Node]:
    """Give a graph a new first axis.

    `inputs` has what replaces some leaves. Like the results, those have a new first axis.
    """
    known = dict(inputs)

    def of(each: Node) -> Node:
        return known.get(each) or broadcast(each, (size, *each.shape))

    for visited in in_order(outputs):
        if any(argument in known for argument in visited.arguments):
            known[visited] = _batched(
                visited, [of(argument) for argument in visited.arguments], size
            )
    return [of(output) for output in outputs]


def _batched(single: Node, arguments: list[Node], size: int) -> Node:
    shape = (size, *single.shape)

    def shifted(mapping: Mapping) -> Mapping:
        axes = (along and (along[0] + 1, along[1]) for along in mapping.axes)
        return Mapping((0, *mapping.starts), ((0, 1) if size > 1 else None, *axes))

    match single.op:
        case "view":
            return view(arguments[0], shape, shifted(single.detail))
        case "assemble":
            return assemble(shape, list(zip(arguments, map(shifted, single.detail), strict=True)))
        case "product":
            return matmul(arguments[0], transpose(arguments[1]))
        case "convolve":
            raise UnsupportedError("a convolution with weights for each member")
        case "take" | "scatter":
            arguments.insert(1, iota(arguments[1].shape, 0))
    return node(single.op, arguments, shape, single.dtype)
