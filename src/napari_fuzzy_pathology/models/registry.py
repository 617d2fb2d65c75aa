"""The models that are known by name: what each takes and gives, its terms and its citation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")

_SHIPPED_TERMS = "CC BY-NC-SA 4.0"


@dataclass(frozen=True, kw_only=True)
class ModelEntry:
    """One model of the `REGISTRY`.

    Attributes
    ----------
    pixel_size : float or None
        In micrometres, of its input. None if the input is scaled by the diameter of its nuclei.
    weights : path or str
        A shipped file, or a repository on the Hugging Face hub.
    """

    name: str
    task: Literal["nuclei", "tissue"]
    input: str
    pixel_size: float | None
    outputs: tuple[str, ...]
    weights: Path | str
    terms: str
    citation: str


def _create_nucleus_entry(name: str, *extra_outputs: str) -> ModelEntry:
    return ModelEntry(
        name=name,
        task="nuclei",
        input="uint8 RGB of any size, in bright field or of a fluorescent nuclear stain",
        pixel_size=None,
        outputs=("foreground", "offsets", "depth", "size", "offset_confidence", *extra_outputs),
        weights=WEIGHTS_DIRECTORY / f"nuclei-{name}.safetensors",
        terms=_SHIPPED_TERMS,
        citation="napari-fuzzy-pathology, and the datasets in docs/nucleus-model-card.md",
    )


_ENTRIES = (
    _create_nucleus_entry("default"),
    _create_nucleus_entry("any-stain", "embedding"),
    _create_nucleus_entry("fast", "embedding"),
    ModelEntry(
        name="histology",
        task="tissue",
        input="uint8 RGB of any size",
        pixel_size=1.0,
        outputs=("tissue", "cell_type", "specimen", "malignancy", "texture"),
        weights=WEIGHTS_DIRECTORY / "histology.safetensors",
        terms=_SHIPPED_TERMS,
        citation="napari-fuzzy-pathology, and the datasets in docs/model-card.md",
    ),
    ModelEntry(
        name="resnet50",
        task="tissue",
        input="uint8 RGB tiles, usually of 224 pixels",
        pixel_size=0.5,
        outputs=("layer2", "layer3", "layer4"),
        weights="timm/resnet50.tv_in1k",
        terms="BSD-3-Clause",
        citation="He, Zhang, Ren and Sun, CVPR 2016, arXiv:1512.03385",
    ),
)
REGISTRY = {entry.name: entry for entry in _ENTRIES}


def list_models(task: str) -> list[str]:
    """Return the names of the models for ``task``, the default first."""
    return [name for name, entry in REGISTRY.items() if entry.task == task]
