"""Run the stages of a training config, each to a calibrated and quantized network."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from .. import defaults
from ..errors import InputError
from ..models.backends.devices import resolve_device
from ..models.backends.onnx_backend import OnnxBackend
from ..models.blocks import get_weights, load_weights
from ..models.nucleus_export import quantize_nucleus_network
from ..models.nucleus_io import Architecture
from ..models.nucleus_network import Arrays, NucleusNetwork, get_quantized_path, read_network
from ..models.nucleus_unet import NucleusUNet
from ..nuclei.detection import detect_nuclei
from ..nuclei.model import NucleusModel
from ..nuclei.scale import estimate_diameter
from ..progress import Progress, in_turns, silent
from ..storage import atomically
from ..threads import core_count, map_on_cores
from .calibration import calibrate_model, fit_diameter_factor
from .checkpoints import train_resumably
from .config import TrainingConfig
from .datasets import NucleusDataset, find_datasets, read_nuclear_stain, select_split
from .examples import Example, Source
from .initialization import initialize_module
from .losses import compute_nucleus_loss
from .nucleus_crops import CROP_SIZE, sample_training_crop
from .synthetic_data import synthesize_examples
from .trainer import Trainer
from .weak_labels import label_from_boxes, label_from_points

_SYNTHETIC_COUNT, _SYNTHETIC_FRACTION = 1200, 0.19
_CALIBRATION_COUNTS = 40, 2000  # A longer run gets a longer calibration, within these limits.
_MAX_RANGE_CROPS, _MAX_SCALE_IMAGES = 500, 32


def train_nucleus_networks(
    config: TrainingConfig,
    config_directory: Path,
    data_directories: Sequence[Path],
    output_directory: Path,
    *,
    device: str = defaults.DEVICE,
    progress: Progress = silent,
) -> list[Path]:
    """Train each stage on the training split, and return the networks' files.

    The same call resumes from the checkpoints in ``output_directory``. A stage with a pretrained
    encoder serves only as a teacher, and gives no file.
    """
    datasets, device = find_datasets(config.datasets, data_directories), resolve_device(device)
    stages, names = config.stages, [stage.name for stage in config.stages]
    networks = {
        reference: read_network(config_directory / reference)
        for index, stage in enumerate(stages)
        for reference in (stage.start, stage.teacher)
        if reference and reference not in names[:index]
    }
    trained = {name: (network.architecture, network.weights) for name, network in networks.items()}
    labeller = next((networks[stage.start] for stage in stages if stage.start in networks), None)
    sources, data_digest = read_sources(datasets, labeller, stages[0].steps, device, progress)
    tuning, paths = read_tuning_examples(datasets), []
    for stage, report in zip(stages, in_turns(progress, len(stages)), strict=True):
        start = trained[stage.start][1] if stage.start else None
        try:
            module = initialize_module(stage.architecture, stage.seed, start)
        except ValueError as error:
            raise InputError(f"Stage {stage.name}: {error}.") from error
        teacher = None
        if stage.teacher:
            architecture, weights = trained[stage.teacher]
            if not architecture.embedding_width:
                raise InputError(f"Stage {stage.name}: a teacher needs an embedding.")
            teacher = load_weights(NucleusUNet(architecture), weights).to(device)
        trainer = Trainer(
            module,
            partial(sample_training_crop, sources, stage.crop_size),
            partial(compute_nucleus_loss, teacher=teacher),
            stage.schedule,
            device,
            worker_count=core_count() - 1,
        )
        origin = stage.model_dump_json(include={"architecture", "crop_size", "teacher"}).encode()
        digest = hashlib.sha256(data_digest + origin + b"".join((start or {}).values()))
        prefix = "" if len(stages) == 1 else f"{stage.name}."
        checkpoint_path = output_directory / f"{prefix}checkpoint.safetensors"
        train_resumably(trainer, checkpoint_path, digest.hexdigest()[:16], report)
        trained[stage.name] = stage.architecture, get_weights(trainer.average)
        if not stage.architecture.encoder:
            report("Calibrating", 1)
            paths.append(output_directory / f"{stage.name}.safetensors")
            write_network(paths[-1], *trained[stage.name], tuning, sources, stage.steps)
    return paths


def read_sources(
    datasets: Sequence[NucleusDataset],
    labeller: NucleusNetwork | None,
    steps: int,
    device: str,
    progress: Progress,
) -> tuple[list[Source], bytes]:
    """Return the training sources, the synthetic one last, and a digest of what they hold.

    Datasets with only points or boxes are used if there is a ``labeller`` to outline their nuclei.
    """
    sources, digest = [], hashlib.sha256()
    for dataset, paths in select_split(datasets, "training").items():
        progress(f"Reading {dataset.name}", 0)
        digest.update(repr((dataset.config, [path.name for path in paths])).encode())
        if paths and "masks" in dataset.annotations:
            sources.append(Source(map_on_cores(dataset.read_example, paths), dataset.config.share))
        elif paths and labeller:
            examples = read_weak_examples(dataset, paths, labeller, device)
            sources.append(Source(examples, dataset.config.share))
    if not sources:
        raise InputError("There is nothing to train on: a dataset needs masks and a share above 0.")
    synthetic = synthesize_examples(min(_SYNTHETIC_COUNT, steps), defaults.SEED)
    weight = _SYNTHETIC_FRACTION * sum(source.weight for source in sources)
    return [*sources, Source(synthetic, weight)], digest.digest()


def read_tuning_examples(datasets: Sequence[NucleusDataset]) -> list[list[Example]]:
    return [
        map_on_cores(dataset.read_example, paths)
        for dataset, paths in select_split(datasets, "tuning").items()
        if "masks" in dataset.annotations
    ]


def read_weak_examples(
    dataset: NucleusDataset, paths: list[Path], labeller: NucleusNetwork, device: str
) -> list[Example]:
    """Return model-labelled examples of a dataset that has ``points`` or ``boxes``."""
    images, examples = map_on_cores(read_nuclear_stain, paths), []
    diameter = estimate_diameter(images[:_MAX_SCALE_IMAGES], labeller, device)
    for path, image in zip(paths, images, strict=True):
        detected, membership, _ = detect_nuclei(
            image, NucleusModel(diameter, tuned=labeller), device
        )
        if "points" in dataset.annotations:
            points = dataset.read_table("points", path)
            coordinates = points[["y", "x"]].to_numpy(float)
            labels = label_from_points(detected, membership, coordinates, diameter)
            codes = [0, *points["type"]] if dataset.config.types else [0]
        else:
            boxes = dataset.read_table("boxes", path).query("type == 'WBC'")
            labels = label_from_boxes(detected, boxes[["y0", "x0", "y1", "x1"]].to_numpy(float))
            codes = [0]
        types = dataset.encode_type_codes(codes)
        examples.append(Example(image, labels, dataset.config.stain, types, diameter))
    return examples


def write_network(
    path: Path,
    architecture: Architecture,
    weights: Arrays,
    tuning: Sequence[Sequence[Example]],
    sources: Sequence[Source],
    steps: int,
) -> None:
    """Quantize and calibrate trained weights, and write them beside their int8 model."""
    count = int(np.clip(steps, *_CALIBRATION_COUNTS))
    rng = np.random.default_rng(0)
    crop_count = min(count, _MAX_RANGE_CROPS)
    crops = (sample_training_crop(sources, CROP_SIZE, rng)[0] for _ in range(crop_count))
    quantized = quantize_nucleus_network(architecture, weights, crops)
    calibration = calibrate_model(OnnxBackend(quantized), tuning, sources, count)
    factor = fit_diameter_factor(
        NucleusNetwork.from_arrays(weights | calibration.to_arrays()), tuning
    )
    calibration = calibration._replace(diameter_factor=factor)
    NucleusNetwork.from_arrays(weights | calibration.to_arrays()).save(path)
    with atomically(get_quantized_path(path)) as temporary_path:
        temporary_path.write_bytes(quantized)
