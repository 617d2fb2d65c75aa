"""Quantize an exported network to int8 with ONNX Runtime's quantizer.

That quantizer gives a tensor one scale, which drowns its weak channels. So the weights are first
rescaled to equalize the channels (Nagel et al., 2019), which leaves the float function unchanged.
"""

import logging
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import calibrate

from .backends.onnx_backend import OnnxBackend
from .dithering import dither_kernels

Ranges = dict[str, NDArray[np.float32]]
"""The minimum, maximum and mean of each channel, after a layer or after its residual addition."""

_SUM = ".sum"
_CHANNELWISE_OPERATIONS = {"Relu", "Add", "MaxPool", "Resize", "Transpose"}
# A channel that was weak in calibration may be strong elsewhere, so scales differ only so much.
_MIN_RELATIVE_PEAK, _EQUALIZATION_POWER = 0.1, 0.7


@dataclass(eq=False)
class _Tensor:
    """An activation. Those that channelwise operations connect share one ``group``."""

    key: str
    is_rectified: bool = False
    group: list[_Tensor] = field(default_factory=list)


def _trace_activations(model: ModelProto) -> dict[str, _Tensor]:
    """Return the outputs of convolutions, and of the channelwise operations that follow them."""
    tensors: dict[str, _Tensor] = {}
    for node in model.graph.node:
        inputs = [tensors[name] for name in node.input if name in tensors]
        if node.op_type == "Conv":
            tensor = _Tensor(_get_layer_name(node))
            tensor.group.append(tensor)
        elif node.op_type in _CHANNELWISE_OPERATIONS and inputs:
            tensor = inputs[0]
            if node.op_type == "Add":
                tensor = _Tensor(tensor.key + _SUM, group=[*{*tensor.group, *inputs[1].group}])
                tensor.group.append(tensor)
                for member in tensor.group:
                    member.group = tensor.group
            tensor.is_rectified |= node.op_type == "Relu"
        else:
            continue
        tensors[node.output[0]] = tensor
    return tensors


def _get_layer_name(convolution: NodeProto) -> str:
    return convolution.input[1].removesuffix(".weight")


def measure_ranges(
    model: ModelProto, inputs: Iterable[NDArray[Any]], clipped_fraction: float = 0
) -> Ranges:
    """Run a float model on each input. The most extreme ``clipped_fraction`` may saturate."""
    tensors = _trace_activations(model)
    names = {  # A ReLU's output replaces its input.
        tensors[node.output[0]].key: node.output[0]
        for node in model.graph.node
        if node.output[0] in tensors and node.op_type in ("Conv", "Add", "Relu")
    }
    probe = ModelProto()
    probe.CopyFrom(model)
    del probe.graph.output[:]
    probe.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names.values()))
    backend, axes = OnnxBackend(probe.SerializeToString()), (0, 2, 3)
    statistics = [
        [(maps.min(axes), maps.max(axes), maps.mean(axes)) for maps in backend(sample[None])]
        for sample in inputs
    ]
    ranges = {}
    for key, rows in zip(names, zip(*statistics, strict=True), strict=True):
        minima, maxima, means = np.stack(rows, axis=1)
        low, high = (
            np.quantile(minima, clipped_fraction, 0),
            np.quantile(maxima, 1 - clipped_fraction, 0),
        )
        ranges[key] = np.array([low, high, means.mean(0)], np.float32)
    return ranges


def quantize_model(
    model: ModelProto,
    ranges: Ranges,
    *,
    float_layers: Collection[str],
    reduce_range: bool,
    negative_fraction: float,
) -> tuple[bytes, list[NDArray[np.float32]]]:
    """Return the int8 form of a float ``model``, and the step sizes of its uint8 outputs.

    ``model`` is changed in place. Its outputs must come from a ReLU or from ``float_layers``.

    Parameters
    ----------
    model : onnx.ModelProto
    ranges : dict
        From `measure_ranges`.
    float_layers : collection of str
        The convolutions that stay in float32.
    reduce_range : bool
        Use 7-bit weights, whose products cannot saturate on a CPU without VNNI.
    negative_fraction : float
        How much of an activation's negative range to represent. The rest ends as 0 in a ReLU.
    """
    tensors = _trace_activations(model)
    scales = {name: _compute_channel_scales(tensor, ranges) for name, tensor in tensors.items()}
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    quantized_nodes, overrides = [], {}
    for node in model.graph.node:
        if node.output[0] not in tensors:
            continue
        is_float = tensors[node.output[0]].key in float_layers and node.op_type in ("Conv", "Relu")
        quantized_nodes += [] if is_float else [node.name]
        if node.op_type != "Conv":
            continue
        kernel, bias = (numpy_helper.to_array(weights[name]) for name in node.input[1:])
        input_scales, output_scales = scales.get(node.input[0], 1), scales[node.output[0]]
        kernel = kernel * np.outer(1 / output_scales, input_scales)[..., None, None]
        bias = bias / output_scales
        if not is_float:
            means = ranges[tensors[node.input[0]].key][2] / input_scales
            kernel, bias, units = _round_layer(kernel, bias, means, 63 if reduce_range else 127)
            overrides[node.input[1]] = [
                {"scale": np.array(unit), "zero_point": np.array(0, np.int8), "axis": 0}
                for unit in units
            ]
        for name, values in zip(node.input[1:], (kernel, bias), strict=True):
            weights[name].CopyFrom(numpy_helper.from_array(values.astype(np.float32), name))

    limits = {}
    for name, tensor in tensors.items():
        low, high, _ = ranges[tensor.key] / scales[name]
        minimum, maximum = negative_fraction * min(low.min(), 0), max(high.max(), 1e-3)
        limits[name] = np.array(minimum, np.float32), np.array(maximum, np.float32)
    with tempfile.TemporaryDirectory() as directory:
        cache_path, output_path = Path(directory, "ranges.json"), Path(directory, "model.onnx")
        method = quantization.CalibrationMethod.MinMax
        calibrate.save_tensors_data(calibrate.TensorsData(method, limits), cache_path)
        logging.disable(logging.WARNING)  # It advises steps that the export has already done.
        try:
            quantization.quantize_static(
                model,
                output_path,
                quant_format=quantization.QuantFormat.QOperator,
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_quantize=quantized_nodes,
                calibration_cache_path=cache_path,
                extra_options={"TensorQuantOverrides": overrides},
            )
        finally:
            logging.disable(logging.NOTSET)
        quantized = onnx.load(output_path)
    steps = _expose_integer_outputs(quantized, scales)
    return quantized.SerializeToString(), list(steps.values())


def _compute_channel_scales(tensor: _Tensor, ranges: Ranges) -> NDArray[np.float32]:
    """Return the divisors that bring the channels of a tensor's group to similar ranges."""
    if not (maxima := [ranges[member.key][1] for member in tensor.group if member.is_rectified]):
        return np.ones_like(ranges[tensor.key][1])
    peaks = np.max(maxima, axis=0)
    return np.maximum(peaks / max(peaks.max(), 1e-3), _MIN_RELATIVE_PEAK) ** _EQUALIZATION_POWER


def _round_layer(
    kernel: NDArray[Any], bias: NDArray[Any], input_means: NDArray[Any], max_weight: int
) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.float32]]:
    """Return a dithered kernel, a bias that cancels its mean error, and each filter's unit."""
    # The floor keeps the bias of a filter that is nearly zero within 32 bits.
    units = np.maximum(np.abs(kernel).max(axis=(1, 2, 3)), 1e-4 * np.abs(bias).clip(1)) / max_weight
    divisors = units[:, None, None, None]
    rounded = dither_kernels(kernel / divisors, max_weight) * divisors
    return rounded, bias + (kernel - rounded).sum(axis=(2, 3)) @ input_means, units.astype("f4")


def _expose_integer_outputs(
    model: ModelProto, scales: dict[str, NDArray[np.float32]]
) -> dict[str, NDArray[np.float32]]:
    """Leave quantized outputs as uint8, which is cheaper to pool. Return each channel's step."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    producers, steps = {node.output[0]: node for node in model.graph.node}, {}
    for output in model.graph.output:
        if (node := producers[output.name]).op_type == "DequantizeLinear":
            steps[output.name] = scales[output.name] * numpy_helper.to_array(
                constants[node.input[1]]
            )
            output.name, output.type.tensor_type.elem_type = node.input[0], onnx.TensorProto.UINT8
            model.graph.node.remove(node)
    return steps
