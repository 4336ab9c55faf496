"""A graph that refuses bad numbers, for a server that hands it whatever it is sent."""

import onnx
from onnx import TensorProto, helper


def guarded(graph: bytes) -> bytes:
    """The same graph, but it fails on a NaN or an infinity. A `null` in JSON becomes a NaN.

    ONNX has no assertion. So each input is put in a list of one, and taken out again at an index
    that is 0 only if all is well. The runtime's error then quotes the name of that step.
    """
    model = onnx.load_from_string(graph)
    floats = (TensorProto.FLOAT, TensorProto.DOUBLE)
    inputs = [each for each in model.graph.input if each.type.tensor_type.elem_type in floats]
    names = [each.name for each in inputs]
    for node in model.graph.node:
        node.input[:] = [f"{name}/checked" if name in names else name for name in node.input]
    nodes = [*(node for name in names for node in _check(name)), *model.graph.node]
    model.graph.CopyFrom(
        helper.make_graph(
            nodes, model.graph.name, model.graph.input, model.graph.output, model.graph.initializer
        )
    )
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


def _check(name: str) -> list[onnx.NodeProto]:
    nan, inf, bad, count, index, axis, listed, checked = (
        f"{name}/{step}"
        for step in ("nan", "inf", "bad", "count", "index", "axis", "listed", "checked")
    )
    complaint = f"The input {name} holds a null, a NaN or an infinity"
    return [
        helper.make_node("IsNaN", [name], [nan]),
        helper.make_node("IsInf", [name], [inf]),
        helper.make_node("Or", [nan, inf], [bad]),
        helper.make_node("Cast", [bad], [count], to=TensorProto.INT64),
        helper.make_node("ReduceSum", [count], [index], keepdims=0),
        helper.make_node("Constant", [], [axis], value_ints=[0]),
        helper.make_node("Unsqueeze", [name, axis], [listed]),
        helper.make_node("Gather", [listed, index], [checked], complaint, axis=0),
    ]
