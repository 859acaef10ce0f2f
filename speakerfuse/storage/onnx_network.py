"""ONNX speaker networks: validation of an untrusted file, and inference with ONNX Runtime."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# ONNX Runtime otherwise stores a device identifier and sends usage events to its vendor.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError, Message

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError

MAX_NETWORK_BYTES = 1 << 30
_MAX_FILTERS = 256
_ALLOWED_DOMAINS = ("", "ai.onnx", "com.microsoft")
# EPContext loads compiled code from a file, and a Loop need not end.
_REJECTED_OPERATORS = ("EPContext", "Loop")
_FATAL_LOG_LEVEL = 4  # errors are raised as exceptions too


def read_network_bytes(path: Path) -> bytes:
    with path.open("rb") as stream:
        if os.fstat(stream.fileno()).st_size > MAX_NETWORK_BYTES or (
            len(content := stream.read(MAX_NETWORK_BYTES + 1)) > MAX_NETWORK_BYTES
        ):
            raise InputError("is larger than the limit of 1 GB for a network")
    return content


class OnnxNetwork:
    """A network from (1, n_frames, n_filters) features to one vector.

    The caller adds the file name to errors. `compute_output` is thread-safe.
    """

    def __init__(self, content: bytes, n_threads: int = 1) -> None:
        model = _parse_model(content)
        self.sha256 = hashlib.sha256(content).hexdigest()
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = n_threads
        options.log_severity_level = _FATAL_LOG_LEVEL
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's exceptions have no other common base
            raise InputError(f"ONNX Runtime cannot load it: {_format_error(error)}") from None
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        shapes = [node.shape for node in inputs]
        if not (
            [node.type for node in inputs] == ["tensor(float)"]
            and len(shapes[0]) == 3
            and not isinstance(shapes[0][1], int)
            and shapes[0][2] in range(2, _MAX_FILTERS + 1)
            and [node.type for node in outputs] == ["tensor(float)"]
        ):
            raise InputError(
                "is not a speaker embedding network: expected one float input of shape (batch, "
                f"frames, filters) and one output, but found the inputs {shapes} and the outputs "
                f"{[node.shape for node in outputs]}"
            )
        self.n_filters: int = shapes[0][2]
        self._input_name = inputs[0].name

    def compute_output(self, frames: Floats) -> Floats:
        """Return the output vector for (n_frames, n_filters) float32 `frames`."""
        try:
            (output,) = self._session.run(None, {self._input_name: frames[None]})
        except Exception as error:
            raise InputError(
                f"the network fails on {len(frames)} frames: {_format_error(error)}"
            ) from None
        if output.ndim != 2 or len(output) != 1 or output.size < 2:
            raise InputError(
                "is not a speaker embedding network: expected an output of shape (1, dimension), "
                f"but found {output.shape}"
            )
        if not (np.isfinite(output).all() and output.any()):
            raise InputError("the network's output is NaN, infinite or zero")
        vector: Floats = output[0]
        return vector


def _parse_model(content: bytes) -> onnx.ModelProto:
    """Parse `content`, and reject a model that needs other files or non-standard operators."""
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError, UnicodeDecodeError:
        model = onnx.ModelProto()
    if not model.graph.node:
        raise InputError("is not an ONNX model, or is truncated")
    for message in _iter_messages(model):
        if isinstance(message, onnx.TensorProto) and (
            message.external_data or message.data_location == onnx.TensorProto.EXTERNAL
        ):
            raise InputError(
                f"its tensor {message.name!r} is stored in another file, which is not read. "
                "Export the network as one file."
            )
        if isinstance(message, onnx.NodeProto) and (
            message.domain not in _ALLOWED_DOMAINS or message.op_type in _REJECTED_OPERATORS
        ):
            raise InputError(f"it uses the operator {message.op_type!r}, which is not run")
    return model


def _iter_messages(message: Message) -> Iterator[Message]:
    """Yield `message` and every message within it, such as the tensors of subgraphs."""
    yield message
    if isinstance(message, onnx.TensorProto):  # listing its fields would copy the weights
        return
    for field, value in message.ListFields():
        if field.message_type:
            children: Any = [value] if isinstance(value, Message) else value
            for child in children:
                yield from _iter_messages(child)


def _format_error(error: Exception) -> str:
    return str(error).partition("\n")[0][:300]
