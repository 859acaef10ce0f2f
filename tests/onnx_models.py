"""Small ONNX networks with the interface of a speaker network."""

import numpy as np
import onnx
from harness import write_file
from onnx import helper, numpy_helper

METADATA = {"framework": "3d-speaker", "sample_rate": "16000"}


def generate_weights(seed=0, embedding_dim=16):
    rng = np.random.default_rng(seed)
    return [
        rng.normal(size=shape).astype(np.float32) / 9 for shape in ((80, 64), (64, embedding_dim))
    ]


def compute_reference_output(frames, seed=0):
    """Return in NumPy what the network of `build_network(seed=seed)` computes."""
    hidden_weights, output_weights = generate_weights(seed)
    return np.abs(frames @ hidden_weights).mean(axis=0) @ output_weights


def build_network(metadata=METADATA, seed=0, input_shape=("N", "T", 80), pooled_axes=(1,)):
    nodes = [
        helper.make_node("MatMul", ["x", "hidden_weights"], ["projected"]),
        helper.make_node("Abs", ["projected"], ["hidden"]),
        helper.make_node("ReduceMean", ["hidden"], ["pooled"], axes=pooled_axes, keepdims=0),
        helper.make_node("MatMul", ["pooled", "output_weights"], ["embedding"]),
    ]
    names = "hidden_weights", "output_weights"
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info("embedding", onnx.TensorProto.FLOAT, None)],
        list(map(numpy_helper.from_array, generate_weights(seed), names, strict=True)),
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    helper.set_model_props(model, metadata)
    return model


def write_network(path, **options):
    write_file(path, build_network(**options).SerializeToString())
