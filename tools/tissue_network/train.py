"""Train the histology network. This takes an hour on two cores that have bfloat16, and resumes.

The first stage leaves out ucsb, so that the breast head can be calibrated on a laboratory that its
network has not seen. The second stage goes on with all of the data, and gives the shipped network.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from crops import CropSampler
from examples import Example, read_examples, write_examples
from losses import compute_tissue_loss
from self_labels import add_self_labels
from sources import iterate_examples
from student import create_student, fold_batch_norms
from teacher import compute_teacher_maps, project_textures

from napari_fuzzy_pathology.cli.terminal import show_progress
from napari_fuzzy_pathology.models.backends.devices import resolve_device
from napari_fuzzy_pathology.models.histology_io import FORMAT
from napari_fuzzy_pathology.storage import atomically
from napari_fuzzy_pathology.threads import core_count
from napari_fuzzy_pathology.training.checkpoints import train_resumably
from napari_fuzzy_pathology.training.schedule import Schedule
from napari_fuzzy_pathology.training.trainer import Trainer

WEIGHTS = {
    "he_breast": 21,
    "lung": 10,
    "he_consep": 8,
    "colon": 6,
    "organs": 4,
    "synthetic_fat": 2,
    "breakhis_benign": 17,
    "breakhis_malignant": 17,
    "unlabelled": 3,
    "small_unlabelled": 2,
    "smear": 3,
    "fluorescence": 1.5,
    "photographs": 3,
}
SECOND_WEIGHTS = WEIGHTS | {
    "organs": 8,
    "breakhis_benign": 13,
    "breakhis_malignant": 13,
    "ucsb_benign": 7,
    "ucsb_malignant": 7,
}
STAGES = {
    "without-ucsb": (WEIGHTS, Schedule(4250, 1.3e-3, batch=16, optimizer="adamw")),
    "histology": (SECOND_WEIGHTS, Schedule(2000, 6e-4, batch=16, seed=1, optimizer="adamw")),
}


def prepare_examples(data: Path, work: Path, device: str) -> tuple[list[Example], list[np.ndarray]]:
    """Return the examples to learn from, and the teacher's texture features of each."""
    if not (work / "examples.zip").exists():
        with atomically(work / "examples.zip") as temporary_path:
            write_examples(temporary_path, iterate_examples(data))
    examples = read_examples(work / "examples.zip")
    if not (work / "teacher.pt").exists():
        with atomically(work / "teacher.pt") as temporary_path:
            torch.save(compute_teacher_maps(examples, device), temporary_path)
    textures = project_textures(torch.load(work / "teacher.pt"), len(examples))
    indices = [index for index, example in enumerate(examples) if not example.held_out]
    return [examples[i] for i in indices], [textures[i].numpy() for i in indices]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="a directory for checkpoints and the two networks")
    options, device = parser.parse_args(), resolve_device("auto")
    torch.manual_seed(0)
    examples, textures = prepare_examples(options.data, options.work, device)
    student = create_student()
    for index, (name, (weights, schedule)) in enumerate(STAGES.items()):
        if index:
            examples = [add_self_labels(example, student, device) for example in examples]
        sampler = CropSampler(examples, textures, weights)
        trainer = Trainer(student, sampler, compute_tissue_loss, schedule, device, core_count() - 1)
        with show_progress() as progress:
            train_resumably(
                trainer, options.work / f"{name}.checkpoint.safetensors", name, progress
            )
        student = trainer.average.requires_grad_()
        FORMAT.write_arrays(options.work / f"{name}.safetensors", fold_batch_norms(student))


if __name__ == "__main__":
    main()
