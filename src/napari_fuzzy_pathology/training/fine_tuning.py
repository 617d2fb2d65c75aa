"""Adapt the shipped network to a user's own images."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from .. import defaults
from ..errors import InputError
from ..image.image import Image, ImageLike
from ..models.backends.devices import resolve_device
from ..models.nucleus_network import NucleusNetwork
from ..nuclei.cell_types import compute_class_memberships, compute_section_votes
from ..nuclei.labels import convert_labels
from ..nuclei.model import ModelLike, NucleusModel, is_single_image, resolve_model
from ..nuclei.reembedding import get_embeddings
from ..nuclei.result import Nuclei
from ..nuclei.stains import Channel, stain_of, with_channel
from ..progress import Progress, silent
from .examples import ANY_TYPE, UNTYPED, Example, Source
from .nucleus_crops import CROP_SIZE, sample_training_crop
from .schedule import Schedule
from .synthetic_data import synthesize_examples

_RATE = 0.0015
_STEPS, _BATCH = 500, 12
# Synthetic fields keep it from forgetting glass and red cells, which a few images may not show.
_SYNTHETIC_COUNT, _SYNTHETIC_WEIGHT = 60, 0.08


def fine_tune_nuclei(
    images: Sequence[ImageLike],
    labels: Sequence[ArrayLike],
    *,
    channel: Channel = None,
    model: ModelLike = None,
    steps: int | None = None,
    device: str = defaults.DEVICE,
    rng: int = defaults.SEED,
    progress: Progress = silent,
) -> NucleusModel:
    """Learn from a few corrected images, and return a model for `find_nuclei`.

    Parameters
    ----------
    images : list of arrays, or of what `read_image` gives
        Single images of up to 16 megapixels.
    labels : list of (H, W) integer arrays
        One number per nucleus, or a mask in which each piece is one. Outline every nucleus:
        whatever is left 0 is learned as background.
    channel : str or int, optional
        The nuclear stain, as for `find_nuclei`.
    model : str or NucleusModel, optional
        The network to start from: a shipped one, or an earlier result.
    steps : int, optional
        How many batches to learn from. The default takes a few minutes on a CPU.
    device : str
        "auto" takes a GPU where there is one. Or "cuda", "mps" or "cpu".
    rng : int
        Seeds the choice of crops.
    progress : callable
        Called with a step's name and the fraction done. Raise from it to cancel.
    """
    if is_single_image(images) or getattr(labels, "ndim", 0) == 2:
        raise InputError("Fine-tuning takes lists: pass [image] and [labels] for one image.")
    if not 0 < len(images) == len(labels):
        raise InputError(
            f"There are {len(images)} images and {len(labels)} label images: "
            "give at least one image, and labels for each."
        )
    steps = _STEPS if steps is None else steps
    if steps < 1:
        raise InputError(f"Fine-tuning needs at least one step, not {steps}.")
    stains = [stain_of(*with_channel(image, channel)) for image in images]
    examples: list[Example] = []
    for pair in zip(stains, labels, strict=True):
        try:
            examples.append(_create_example(*pair))
        except InputError as error:
            raise InputError(f"Image {len(examples) + 1} of {len(images)}: {error}") from error
    diameters = np.concatenate([example.diameters[example.diameters > 0] for example in examples])
    if not len(diameters):
        raise InputError("The labels hold no nuclei: outline some, with one number each.")
    sizes = {stain.pixel_size for stain in stains}
    size = sizes.pop() if len(sizes) == 1 else None
    diameter = round(float(np.median(diameters)), 1)
    start = resolve_model(list, size, diameter, model, device)
    fields = synthesize_examples(_SYNTHETIC_COUNT, rng)
    if start.network.calibration.type_head:
        examples = [_label_types(example, start.network, device) for example in examples]
    else:
        fields = [replace(field, types=ANY_TYPE) for field in fields]
    synthetic = Source(fields, _SYNTHETIC_WEIGHT)
    schedule = Schedule(steps, _RATE, _BATCH, rng)
    tuned = _train(start.network, [Source(examples, 1), synthetic], schedule, device, progress)
    return NucleusModel(diameter, size, True, tuned, network_name=start.network_name)


def _train(
    start: NucleusNetwork,
    sources: list[Source],
    schedule: Schedule,
    device: str,
    progress: Progress,
) -> NucleusNetwork:
    from ..models.blocks import get_weights  # Only now, because torch takes seconds to load.
    from .initialization import initialize_module
    from .losses import compute_nucleus_loss
    from .trainer import Trainer

    architecture = start.architecture.with_embedding()
    trainer = Trainer(
        initialize_module(architecture, schedule.seed, start.weights),
        partial(sample_training_crop, sources, CROP_SIZE),
        compute_nucleus_loss,
        schedule,
        resolve_device(device),
    )
    progress("Fine-tuning", 0)
    for step_count in trainer.run_steps():
        progress("Fine-tuning", step_count / schedule.steps)
    return NucleusNetwork.from_arrays(get_weights(trainer.average) | start.calibration.to_arrays())


def _create_example(image: Image, labels: ArrayLike) -> Example:
    if not image.is_small:
        raise InputError("Fine-tuning takes images of up to 16 megapixels: cut out a part.")
    return Example(image.read(), convert_labels(labels, image.shape).labels, "as it is")


def _label_types(example: Example, network: NucleusNetwork, device: str) -> Example:
    """Give the nuclei the types that ``network`` predicts, so that its embedding does not drift."""
    assert network.calibration.type_head
    image = Image.of(example.image, modality="brightfield")
    nuclei = Nuclei.from_labels(example.labels, image)
    embeddings = get_embeddings(nuclei, image, network, device, silent)
    memberships = compute_class_memberships(embeddings, network.calibration.type_head)
    types = np.full(len(example.diameters), UNTYPED, np.uint8)
    if compute_section_votes(memberships).sum() > 0:
        typed = memberships[:, :-1]
        is_likely = typed >= 0.5 * typed.max(axis=1, keepdims=True)
        types[nuclei.table["label"]] = np.packbits(is_likely, axis=1, bitorder="little")[:, 0]
    return replace(example, types=types)
