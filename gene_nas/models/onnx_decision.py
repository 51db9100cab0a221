"""The second output of an ONNX file whose class is not simply that of the greatest logit."""

from typing import Any

import numpy as np

from gene_nas.tasks.interface import Interface

_OUTPUT = "class_number"


def with_class_number(graph: bytes, interface: Interface) -> bytes:
    """Add the output `class_number`, which applies the model's threshold or class weights to its first output."""
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    model = onnx.load_from_string(graph)
    outputs = interface.shape.outputs
    constants = {
        "decision_shape": np.array([-1, outputs]),
        "decision_cut": _cut(interface).astype(np.float32),
        "decision_flat": np.array([-1]),
    }
    nodes = [
        helper.make_node("Cast", [model.graph.output[0].name], ["decision_outputs"], to=TensorProto.FLOAT),
        helper.make_node("Reshape", ["decision_outputs", "decision_shape"], ["decision_rows"]),
    ]
    if outputs > 1:
        nodes += [
            helper.make_node("Sub", ["decision_rows", "decision_cut"], ["decision_margins"]),
            helper.make_node("ArgMax", ["decision_margins"], ["decision_picked"], axis=1),
        ]
    else:
        nodes += [
            helper.make_node("Greater", ["decision_rows", "decision_cut"], ["decision_is_second"]),
            helper.make_node("Cast", ["decision_is_second"], ["decision_picked"], to=TensorProto.INT64),
        ]
    nodes.append(helper.make_node("Reshape", ["decision_picked", "decision_flat"], [_OUTPUT]))
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    batch = 1 if interface.mixes_batch else interface.batch_name
    model.graph.output.append(helper.make_tensor_value_info(_OUTPUT, TensorProto.INT64, [batch]))
    return model.SerializeToString()


def _cut(interface: Interface) -> np.ndarray:
    """Return what each logit is measured against, or the value above which a lone output stands for its class."""
    factors = np.array(interface.decision.factors)
    if interface.shape.outputs > 1:
        return -np.log(factors)
    if interface.gives == "probability":
        return factors[:1] / factors.sum()
    return -np.diff(np.log(factors))


def describe_class_number(interface: Interface) -> dict[str, Any]:
    """Return the metadata on that output, which is none if the file lacks it."""
    rule = interface.decision.describe(interface.class_names or ())
    if rule is None:
        return {}
    text = f"the predicted class's place in class_names, which need not be that of the greatest logit, since {rule}"
    return {_OUTPUT: text, "threshold": interface.decision.threshold}
