"""Export modules to ONNX."""

import logging
import threading
import warnings
from collections.abc import Iterable

import onnx
import torch
from torch import Tensor, nn

from ..torch_runtime import block_triton_in_viewer

_EXPORT_LOCK = threading.Lock()  # torch.export patches global state.


def export_module(
    module: nn.Module, example: Tensor, dynamic_axes: Iterable[int]
) -> torch.onnx.ONNXProgram:
    """Export ``module`` with one input, named "inputs". Its weights keep their names."""
    block_triton_in_viewer()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with _EXPORT_LOCK, warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            (example,),
            input_names=["inputs"],
            dynamic_shapes=[dict.fromkeys(dynamic_axes, torch.export.Dim.AUTO)],
            verbose=False,
        )
    assert program is not None
    graph = program.model.graph
    # The metadata holds stack traces, with the paths of this machine.
    for element in (graph, *graph, *graph.inputs, *graph.initializers.values()):
        element.metadata_props.clear()
    for value in (value for node in graph for value in node.outputs):
        value.metadata_props.clear()
    return program


def export_graph(module: nn.Module, example: Tensor, dynamic_axes: Iterable[int]) -> bytes:
    """Return a graph that takes the weights as further inputs, for `attach_weights`."""
    model = export_module(module, example, dynamic_axes).model_proto
    graph, names = model.graph, module.state_dict().keys()
    for weight in [tensor for tensor in graph.initializer if tensor.name in names]:
        graph.input.append(
            onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
        )
        graph.initializer.remove(weight)
    del graph.value_info[:]
    return model.SerializeToString()
