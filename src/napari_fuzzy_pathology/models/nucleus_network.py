"""A trained nucleus network as data: its weights and calibration. It needs no torch."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from .. import defaults
from ..formats import Format
from ..storage import PathLike, short_digest
from .backends.onnx_backend import get_weight_shapes
from .migrations import migrate_weight_names
from .nucleus_io import CONFIDENCE_FEATURE_COUNT, SCALE_FEATURE_COUNT, TYPE_CLASSES, Architecture
from .registry import REGISTRY, WEIGHTS_DIRECTORY

Arrays = dict[str, NDArray[np.float32]]

_FORMAT = Format("nucleus network", 3)
_TYPE_HEAD = "type_head."


class TypeHead(NamedTuple):
    """A triplet layer on a nucleus's embedding, and an FCM centre for each of `TYPE_CLASSES`."""

    weight: NDArray[np.float32]
    bias: NDArray[np.float32]
    centers: NDArray[np.float32]
    m: NDArray[np.float32]


class Calibration(NamedTuple):
    """What is fitted to a network's outputs after training."""

    membership: NDArray[np.float32]
    """A logistic regression from a nucleus's confidence features to whether it is correct."""
    scale: NDArray[np.float32]
    """A logistic regression from two scale candidates to whether the coarser one is better."""
    type_head: TypeHead | None
    diameter_factor: float = 1.0
    """Removes the bias of the estimated diameter."""

    def to_arrays(self) -> Arrays:
        head = self.type_head._asdict() if self.type_head else {}
        arrays = {"membership": self.membership, "scale": self.scale}
        arrays["diameter_factor"] = np.array([self.diameter_factor], np.float32)
        return arrays | {_TYPE_HEAD + name: values for name, values in head.items()}


@dataclass(frozen=True)
class NucleusNetwork:
    """Held as float16 safetensors, so that it can be compared, hashed and pickled."""

    tensors: bytes = field(repr=False)
    name: str | None = None
    """In the registry, if it is shipped."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[np.floating]]) -> NucleusNetwork:
        """Take weights and `Calibration.to_arrays` of any version, or raise ValueError."""
        migrated = migrate_weight_names(arrays).items()
        network = cls(save({name: np.ascontiguousarray(v, np.float16) for name, v in migrated}))
        expected = get_weight_shapes(load_graph(network.architecture))
        expected |= {"membership": (CONFIDENCE_FEATURE_COUNT,), "scale": (SCALE_FEATURE_COUNT,)}
        if head := network.calibration.type_head:
            width, embedding_width = len(head.bias), network.architecture.embedding_width
            shapes = (width, 2 * embedding_width), (width,), (len(TYPE_CLASSES), width), (1,)
            expected |= {_TYPE_HEAD + n: s for n, s in zip(head._fields, shapes, strict=True)}
        for name, shape in expected.items():
            if network._arrays[name].shape != shape:
                raise ValueError(f"{name} has shape {network._arrays[name].shape}, not {shape}")
        if not all(np.isfinite(values).all() for values in network._arrays.values()):
            raise ValueError("a weight is not finite")
        return network

    def save(self, path: PathLike) -> None:
        _FORMAT.write_arrays(path, load(self.tensors))

    @cached_property
    def _arrays(self) -> dict[str, NDArray[np.float16]]:
        return load(self.tensors)

    @property
    def weights(self) -> Arrays:
        """The state of its `NucleusUNet`."""
        names = self._arrays.keys() - self.calibration.to_arrays().keys()
        return {name: self._arrays[name].astype(np.float32) for name in sorted(names)}

    @cached_property
    def calibration(self) -> Calibration:
        def get_array(name: str) -> NDArray[np.float32]:
            return self._arrays[name].astype(np.float32)

        has_head = _TYPE_HEAD + "weight" in self._arrays
        head = (
            TypeHead(*(get_array(_TYPE_HEAD + n) for n in TypeHead._fields)) if has_head else None
        )
        factor = self._arrays.get("diameter_factor", np.ones(1)).item()
        return Calibration(get_array("membership"), get_array("scale"), head, factor)

    @cached_property
    def architecture(self) -> Architecture:
        widths = {name.removesuffix(".bias"): len(v) for name, v in self._arrays.items()}
        blocks = "decoder.blocks.0", "decoder.blocks.1", "decoder.blocks.2", "encoder.stages.3.1"
        return Architecture(
            tuple(widths[f"{block}.second"] for block in blocks),  # type: ignore[arg-type]
            tuple(widths[f"{block}.first"] for block in blocks),  # type: ignore[arg-type]
            sum(name.startswith("encoder.stages.3") and name.endswith("first") for name in widths),
            widths.get("embedding_head.output", 0),
        )

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.tensors).hexdigest()

    def __getstate__(self) -> dict[str, object]:
        return {"tensors": self.tensors, "name": self.name}


def read_network(path: PathLike) -> NucleusNetwork:
    """Read the file that ``train-nuclei`` writes, of any version."""
    with _FORMAT.reading_arrays(path) as arrays:
        return NucleusNetwork.from_arrays(arrays)


@cache
def load_shipped_network(name: str = defaults.NUCLEUS_NETWORK) -> NucleusNetwork:
    with _FORMAT.reading_arrays(REGISTRY[name].weights) as arrays:
        return NucleusNetwork(save(arrays), name)


def get_quantized_path(path: PathLike) -> Path:
    """Return where the int8 model of a network's file is."""
    return Path(path).with_suffix(".int8.onnx")


def get_graph_path(architecture: Architecture) -> Path:
    return WEIGHTS_DIRECTORY / f"nuclei-{short_digest(vars(architecture))}.graph.onnx"


@cache
def load_graph(architecture: Architecture) -> bytes:
    """Return an architecture's ONNX graph without weights. Only an unshipped one needs torch."""
    if (path := get_graph_path(architecture)).exists():
        return path.read_bytes()
    from .nucleus_export import export_nucleus_graph

    return export_nucleus_graph(architecture)
