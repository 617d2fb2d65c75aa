"""Run an ONNX model on the CPU."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from ...threads import cores_left


class OnnxBackend:
    """Uses ``thread_count`` cores or, by default, those that the caller's peers leave idle."""

    def __init__(self, model: bytes | Path, thread_count: int | None = None) -> None:
        self._model, self._thread_count, self._lock = model, thread_count, threading.Lock()
        self._sessions: dict[int, onnxruntime.InferenceSession] = {}

    def __call__(self, inputs: NDArray[Any]) -> list[NDArray[Any]]:
        thread_count = self._thread_count or cores_left()
        with self._lock:
            if thread_count not in self._sessions:
                self._sessions[thread_count] = _create_session(self._model, thread_count)
        return self._sessions[thread_count].run(None, {"inputs": np.ascontiguousarray(inputs)})


def _create_session(model: bytes | Path, thread_count: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # Between runs, the cores are needed for other work.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def get_weight_shapes(graph: bytes) -> dict[str, tuple[int, ...]]:
    """Return the shape of each weight that a graph from `export_graph` takes."""
    import onnx

    weights = onnx.load_from_string(graph).graph.input[1:]
    return {w.name: tuple(dim.dim_value for dim in w.type.tensor_type.shape.dim) for w in weights}


def attach_weights(graph: bytes, weights: Mapping[str, NDArray[np.float32]]) -> bytes:
    """Return the model of a graph from `export_graph` with these weights. It needs no torch."""
    import onnx

    model = onnx.load_from_string(graph)
    for name in (weight.name for weight in model.graph.input[1:]):
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights[name], name))
    del model.graph.input[1:]
    return model.SerializeToString()
