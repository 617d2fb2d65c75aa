from functools import partial

import numpy as np
import pytest
import torch
from scipy.special import softmax

from napari_fuzzy_pathology import InputError
from napari_fuzzy_pathology.models.blocks import get_weights
from napari_fuzzy_pathology.models.nucleus_io import TYPE_CLASSES, Architecture, PixelFlag
from napari_fuzzy_pathology.models.nucleus_network import load_shipped_network
from napari_fuzzy_pathology.nuclei.cell_types import compute_class_memberships
from napari_fuzzy_pathology.threads import CORES_VARIABLE
from napari_fuzzy_pathology.training import checkpoints
from napari_fuzzy_pathology.training.examples import ANY_TYPE, UNKNOWN, Example, Source
from napari_fuzzy_pathology.training.initialization import initialize_module
from napari_fuzzy_pathology.training.losses import compute_nucleus_loss, compute_partial_label_loss
from napari_fuzzy_pathology.training.muon import orthogonalize
from napari_fuzzy_pathology.training.nucleus_crops import sample_training_crop
from napari_fuzzy_pathology.training.schedule import Schedule
from napari_fuzzy_pathology.training.synthetic_data import synthesize_examples
from napari_fuzzy_pathology.training.targets import Target
from napari_fuzzy_pathology.training.trainer import Trainer
from napari_fuzzy_pathology.training.type_head import fit_head
from napari_fuzzy_pathology.training.weak_labels import label_from_boxes, label_from_points

TINY = Architecture((8, 8, 16, 16), (4, 4, 8, 8), 1, 4)


@pytest.fixture(scope="module")
def examples():
    return synthesize_examples(12, seed=0)


@pytest.fixture(scope="module")
def sample_crop(examples):
    return partial(sample_training_crop, [Source(examples, 1)], 64)


@pytest.mark.parametrize(
    "stain", ["h&e", "immunostain", "bright field", "fluorescence", "as it is"]
)
@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (40, 37), (256, 256)])
def test_any_image_gives_valid_crops(examples, stain, shape):
    box = np.s_[: shape[0], : shape[1]]
    source = Source(
        [Example(e.image[box].copy(), e.labels[box].copy(), stain) for e in examples], 1
    )
    rng = np.random.default_rng(0)
    for _ in range(120):
        inputs, targets, types = sample_training_crop([source], 112, rng)
        assert np.isfinite(targets).all()
        fractions = targets[[Target.COVERAGE, Target.DEPTH]]
        assert 0 <= fractions.min() <= fractions.max() <= 1
        assert not targets[Target.WEIGHT][inputs[..., 3] == PixelFlag.PADDING].any()
        assert (types == ANY_TYPE).all()


def test_labels_and_types_follow_the_crops_geometry(new_scene):
    scene = new_scene(shape=(300, 411)).scatter_nuclei(22, [(60, 60, 60), (150, 150, 150)])
    types = np.array([0, *np.resize([1, 2], scene.truth.max())], np.uint8)
    source = Source([Example(scene.photograph(), scene.truth, "as it is", types)], 1)
    rng, correlations, contrasts = np.random.default_rng(0), [], []
    for _ in range(60):
        inputs, targets, bits = sample_training_crop([source], 112, rng)
        known, green = targets[Target.WEIGHT] > 0, inputs[..., 1].astype(float)
        if (coverage := targets[Target.COVERAGE][known].astype(float)).std():
            correlations.append(np.corrcoef(-green[known].clip(150), coverage)[0, 1])
        if {1, 2} <= set(bits.ravel()):
            contrasts.append(
                green[2::4, 2::4][bits == 2].mean() - green[2::4, 2::4][bits == 1].mean()
            )
    assert np.median(correlations) > 0.95
    assert np.median(contrasts) > 60


def test_muon_preserves_singular_vectors_and_equalizes_values():
    matrix = np.random.default_rng(0).normal(size=(20, 50)) * np.geomspace(1, 30, 20)[:, None]
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalize(torch.tensor(matrix[None]).float())[0].numpy() @ right.T
    np.testing.assert_allclose(core, np.eye(20), atol=0.35)
    np.testing.assert_allclose(core, np.diag(np.diag(core)), atol=1e-4)


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_resumed_run_equals_unbroken_run_on_any_core_count(
    sample_crop, tmp_path, monkeypatch, optimizer
):
    def run(name, stop_at=2, fingerprint="data"):
        def report_progress(step, fraction):
            if fraction >= stop_at:
                raise KeyboardInterrupt

        schedule = Schedule(4, 0.01, batch=12, optimizer=optimizer)
        trainer = Trainer(initialize_module(TINY, 0), sample_crop, compute_nucleus_loss, schedule)
        checkpoints.train_resumably(trainer, tmp_path / name, fingerprint, report_progress)
        return trainer.losses, get_weights(trainer.average)

    unbroken = run("unbroken")
    monkeypatch.setattr(checkpoints, "_SAVE_INTERVAL_SECONDS", -1)
    monkeypatch.setenv(CORES_VARIABLE, "1")
    with pytest.raises(KeyboardInterrupt):
        run("resumed", stop_at=0.5)
    with pytest.raises(InputError, match="another fingerprint"):
        run("resumed", fingerprint="other data")
    np.testing.assert_equal(run("resumed"), unbroken)
    assert (unbroken[1]["head.bias"] != 0).all()


def test_worker_processes_give_the_same_batches_as_threads(sample_crop):
    def run(worker_count):
        module, schedule = initialize_module(TINY, 0), Schedule(3, 0.01, batch=4)
        # The package takes this device for a GPU.
        trainer = Trainer(
            module, sample_crop, compute_nucleus_loss, schedule, "cpu:0", worker_count
        )
        assert list(trainer.run_steps()) == [1, 2, 3]
        return trainer.losses

    assert run(1) == run(0)


def test_teacher_supervises_unknown_pixels(sample_crop):
    inputs, targets, types = (torch.tensor(a[None]) for a in sample_crop(np.random.default_rng(1)))
    student, teacher = initialize_module(TINY, 0), initialize_module(TINY, 1)
    teacher.head.bias.data[:4] = 5
    for model, expected_sign in ((None, 0), (teacher, -1)):
        loss = compute_nucleus_loss(student, [inputs, 0 * targets, types], model)
        assert (torch.autograd.grad(loss, student.head.bias)[0][:4].sign() == expected_sign).all()


def test_deeper_module_starts_with_the_same_function(sample_crop):
    fast = load_shipped_network("fast")
    deeper = Architecture(hidden_widths=fast.architecture.hidden_widths, bottom_block_count=3)
    inputs = torch.tensor(sample_crop(np.random.default_rng(0))[0][None])
    expected, actual = (
        initialize_module(a, 0, fast.weights)(inputs) for a in (fast.architecture, deeper)
    )
    torch.testing.assert_close(actual, expected)
    with pytest.raises(ValueError, match="cannot be converted"):
        initialize_module(TINY, 0, fast.weights)


def test_partial_label_loss_is_the_negative_log_of_the_allowed_probability():
    logits = np.random.default_rng(0).normal(size=4)
    bits = torch.tensor([[[0b0001, 0b0110, 0b1111]]])
    actual = compute_partial_label_loss(torch.tensor(logits)[None, :, None, None], bits)
    first, second, third, _ = softmax(logits)
    np.testing.assert_allclose(actual[0, 0], -np.log([first, second + third, 1]), atol=0.03)


def test_type_head_learns_from_mostly_partial_labels():
    rng, count = np.random.default_rng(0), len(TYPE_CLASSES)
    classes = rng.integers(count, size=3000)
    embeddings = (rng.normal(size=(count, 19))[classes] + rng.normal(0, 0.4, (3000, 19))).astype(
        "f4"
    )
    bits = np.where(rng.random(3000) < 0.2, 1 << classes, 3 << classes // 2 * 2).astype(np.uint8)
    memberships = compute_class_memberships(
        embeddings[2000:], fit_head(embeddings[:2000], bits[:2000], np.ones(2000))
    )
    assert (memberships.argmax(axis=1) == classes[2000:]).mean() > 0.97


def test_points_confirm_split_and_withhold_nuclei():
    detected = np.zeros((20, 100), np.int32)
    detected[5:15, :10], detected[5:15, 20:40], detected[5:15, 50:60] = 1, 2, 3
    membership = np.float32(detected > 0)
    membership[:, 95:] = 0.3
    points = np.array([(9, 4), (9, 24), (9, 35), (9, 80)])
    labels = label_from_points(detected, membership, points, 10)
    assert labels[9, [4, 15, 29, 30, 55, 80, 91, 97]].tolist() == [1, 0, 2, 3, -1, -1, 0, -1]


def test_box_holds_one_nucleus_and_there_are_none_elsewhere():
    detected = np.zeros((10, 60), np.int32)
    detected[:, 2:6], detected[:, 8:12], detected[:, 50:55] = 1, 2, 3
    labels = label_from_boxes(detected, np.array([(0, 0, 10, 15), (0, 20, 10, 35)]))
    assert labels[5, [3, 7, 9, 25, 52]].tolist() == [1, 0, 1, UNKNOWN, 0]
