"""What finding nuclei needs besides the pixels: a network, and the size of the nuclei."""

import base64
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from safetensors.numpy import load

from .. import defaults
from ..errors import InputError
from ..formats import Content, Format
from ..image.image import Image, ImageLike
from ..image.region import Region
from ..image.resizing import resize
from ..image.rgb import RGB
from ..image.units import PixelSize, checked_pixel_size
from ..models.nucleus_network import NucleusNetwork, load_shipped_network, read_network
from ..models.registry import list_models
from ..storage import PathLike
from .resampling import compute_resampling_factor
from .scale import (
    DEFAULT_DIAMETER,
    MAX_SCALE_ERROR,
    compute_typical_diameter,
    estimate_diameter,
    read_patches,
)
from .stains import Channel, stain_of, with_channel

COARSE_PASS = 4
"""How many times smaller the image is made to outline nuclei far above the typical size."""

_FORMAT = Format("nucleus model", 3)
_MIN_DIAMETER, _MAX_DIAMETER = 2, 2000


@dataclass(frozen=True)
class NucleusModel:
    """Pass it to `find_nuclei` to treat other images alike.

    Attributes
    ----------
    diameter : float
        Of the typical nucleus, in pixels.
    pixel_size : (y, x) or None
        The micrometres of those pixels. With it, the diameter converts to another resolution.
    estimated : bool
        Whether the diameter was measured rather than given. If so, it yields to an image whose
        nuclei are plainly of another size.
    tuned : NucleusNetwork or None
        The result of `fine_tune_nuclei`, in place of the shipped network.
    notes : mapping
        Whatever else its file held, which is saved again with it.
    network_name : "default", "any-stain" or "fast"
        The shipped network, unless ``tuned`` replaces it.
    """

    diameter: float
    pixel_size: PixelSize | None = None
    estimated: bool = False
    tuned: NucleusNetwork | None = None
    notes: Mapping[str, Any] = field(default_factory=dict, hash=False)
    network_name: str = defaults.NUCLEUS_NETWORK

    def __post_init__(self) -> None:
        if not _MIN_DIAMETER <= self.diameter <= _MAX_DIAMETER:
            raise InputError(
                f"The diameter must be from {_MIN_DIAMETER} to {_MAX_DIAMETER} pixels, "
                f"not {self.diameter}: give the width of a typical nucleus, or none to have it "
                "estimated."
            )
        if self.network_name not in (names := list_models("nuclei")):
            raise InputError(
                f"model must be one of {names} or a network's file, got {self.network_name!r}."
            )

    @classmethod
    def from_areas(cls, areas: ArrayLike, pixel_size: PixelSize | None) -> NucleusModel:
        """Return a model for nuclei of these areas in pixels."""
        diameter = 2 * math.sqrt(np.median(areas) / np.pi) if np.size(areas) else DEFAULT_DIAMETER  # type: ignore[arg-type]
        return cls(_clip_diameter(diameter), pixel_size, estimated=True)

    @property
    def network(self) -> NucleusNetwork:
        return self.tuned or load_shipped_network(self.network_name)

    @property
    def embedding_network(self) -> NucleusNetwork:
        """Its own network if that gives cell types, or else the first shipped one that does."""
        networks = chain([self.network], map(load_shipped_network, list_models("nuclei")))
        return next(network for network in networks if network.calibration.type_head)

    @property
    def step(self) -> int:
        """The number of pixels that the origin of a block must be a multiple of."""
        return COARSE_PASS * compute_resampling_factor(self.diameter)

    @property
    def reach(self) -> int:
        """How many pixels of context a block needs on each side; a multiple of `step`."""
        return self.step

    def save(self, path: PathLike) -> None:
        save_nucleus_model(self, path)

    def settings(self) -> Content:
        """Return the fields in JSON's types, with a digest standing for the tuned network."""
        fields = {
            "diameter": self.diameter,
            "pixel_size": self.pixel_size,
            "estimated": self.estimated,
            "network_name": self.network_name,
        }
        return {**self.notes, **fields, "tuned": self.tuned and self.tuned.digest}


ModelLike = NucleusModel | PathLike | None
"""A model, the name of a shipped network, or a network's file."""


def resolve_model(
    read_samples: Callable[[], Sequence[RGB]],
    pixel_size: PixelSize | None,
    diameter: float | None,
    model: ModelLike,
    device: str,
) -> NucleusModel:
    """Return the model to search an image with. ``read_samples`` is called only if needed."""
    base = model if isinstance(model, NucleusModel) else _create_model(model)
    if diameter is not None:
        return replace(base, diameter=float(diameter), pixel_size=pixel_size, estimated=False)
    expected = None
    if base is model:
        here, there = map(compute_typical_diameter, (pixel_size, base.pixel_size))
        if here and there:
            converted = _clip_diameter(base.diameter * (here / there))
            base = replace(base, diameter=converted, pixel_size=pixel_size)
        if not base.estimated:
            return base
        expected = base.diameter
    measured = estimate_diameter(read_samples(), base.network, device, expected, pixel_size)
    if expected and abs(math.log(measured / expected)) <= MAX_SCALE_ERROR:
        return base
    return replace(base, diameter=_clip_diameter(measured), pixel_size=pixel_size, estimated=True)


def _create_model(network: PathLike | None) -> NucleusModel:
    if network is not None and network not in list_models("nuclei") and Path(network).is_file():
        return NucleusModel(DEFAULT_DIAMETER, tuned=read_network(network))
    return NucleusModel(DEFAULT_DIAMETER, network_name=str(network or defaults.NUCLEUS_NETWORK))


def fit_nucleus_model(
    images: Sequence[ImageLike],
    *,
    diameter: float | None = None,
    channel: Channel = None,
    pixel_size: float | PixelSize | None = None,
    model: ModelLike = None,
    device: str = defaults.DEVICE,
) -> NucleusModel:
    """Measure the nuclei of one or several images, such as patches of a slide or a series.

    Parameters
    ----------
    images : sequence of arrays
        Images with the same magnification, of any sizes.
    diameter, channel, pixel_size, model, device
        As for `find_nuclei`.
    """
    if is_single_image(images) or len(images) == 0:
        raise InputError("A nucleus model is fitted to a list of images: pass [image] for one.")
    planes = [stain_of(*with_channel(image, channel)).telling_plane for image in images]
    patches = [p for plane in planes for p in read_patches(plane, Region.of(None, plane.shape))]
    return resolve_model(lambda: patches, checked_pixel_size(pixel_size), diameter, model, device)


def fit_common_model(
    patches: Sequence[Sequence[RGB]],
    pixel_sizes: Sequence[PixelSize | None],
    diameter: float | None,
    model: ModelLike,
    device: str,
) -> NucleusModel:
    """Return one fixed diameter for images with these patches, in µm where they state a size."""
    typical_diameters = [*map(compute_typical_diameter, pixel_sizes)]
    known = sorted((d, size) for d, size in zip(typical_diameters, pixel_sizes, strict=True) if d)
    reference, pixel_size = known[len(known) // 2] if known else (1, None)
    resized = []
    for image_patches, typical in zip(patches, typical_diameters, strict=True):
        zoom = reference / (typical or reference)
        for patch in image_patches:
            height, width = (max(1, round(zoom * length)) for length in patch.shape[:2])
            resized.append(resize(patch, (height, width)))
    fitted = resolve_model(lambda: resized, pixel_size, diameter, model, device)
    return replace(fitted, estimated=False)


def describe_model(model: ModelLike) -> Content | str | None:
    """Return what identifies a model in a run's settings. The default network needs nothing."""
    if isinstance(model, NucleusModel):
        return model.settings()
    created = _create_model(model)
    if created.tuned:
        return {"tuned": created.tuned.digest}
    return None if created.network_name == defaults.NUCLEUS_NETWORK else created.network_name


def save_nucleus_model(model: NucleusModel, path: PathLike) -> None:
    """Write a model to a JSON file."""
    tuned = model.tuned and base64.b64encode(model.tuned.tensors).decode()
    _FORMAT.write_json(path, model.settings() | {"tuned": tuned})


def load_nucleus_model(path: PathLike) -> NucleusModel:
    """Read a model that `save_nucleus_model` wrote, in this release or an earlier one."""
    with _FORMAT.reading_json(path) as content:
        tuned = content.pop("tuned", None)
        network_name = content.pop("network_name", defaults.NUCLEUS_NETWORK)
        try:
            return NucleusModel(
                float(content.pop("diameter")),
                checked_pixel_size(content.pop("pixel_size", None)),
                bool(content.pop("estimated", False)),
                NucleusNetwork.from_arrays(load(base64.b64decode(tuned))) if tuned else None,
                content,
                network_name,
            )
        except InputError as error:
            raise ValueError("a value is out of range") from error


def is_single_image(images: Any) -> bool:
    """Tell an image from a list of them, which may be an array too."""
    if isinstance(images, np.ndarray):
        return images.ndim < 3 or (images.ndim == 3 and images.shape[2] <= 4)
    return isinstance(images, Image)


def _clip_diameter(diameter: float) -> float:
    return min(max(diameter, _MIN_DIAMETER), _MAX_DIAMETER)
