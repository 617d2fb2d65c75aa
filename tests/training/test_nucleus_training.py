from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import PIL.Image
import pytest
from scipy import ndimage
from typer.testing import CliRunner

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.cli.app import app
from napari_fuzzy_pathology.models.nucleus_network import load_shipped_network, read_network
from napari_fuzzy_pathology.models.registry import REGISTRY
from napari_fuzzy_pathology.nuclei.scores import aji
from napari_fuzzy_pathology.training.config import read_config
from napari_fuzzy_pathology.training.datasets import find_datasets, read_labels, select_split
from napari_fuzzy_pathology.training.examples import ANY_SECTION_TYPE, encode_types
from napari_fuzzy_pathology.training.synthetic_data import synthesize_examples

SHIPPED_CONFIG = Path(__file__).parents[2] / "tools/nucleus-recipe.toml"
RECIPE = """
[outlined]
stain = "bright field"
share = 2
group = '(p\\d+)'

[dotted]
stain = "h&e"
share = 1
group = '(p\\d+)'
"""


@pytest.fixture
def data(tmp_path):
    """Eight patients, with two outlined images and one dotted image each."""
    for folder in ("outlined/images", "outlined/masks", "dotted/images", "dotted/points"):
        (tmp_path / folder).mkdir(parents=True)
    crowded = [each for each in synthesize_examples(40, seed=5) if each.labels.max() > 15]
    for patient, each in enumerate(crowded[:8]):
        for name, mask in (("a", each.labels), ("b", each.labels * (each.labels % 2))):
            cv2.imwrite(tmp_path / f"outlined/images/p{patient}{name}.png", each.image[..., ::-1])
            cv2.imwrite(tmp_path / f"outlined/masks/p{patient}{name}.png", mask.astype("u2"))
        cv2.imwrite(tmp_path / f"dotted/images/p{patient}.png", each.image[..., ::-1])
        dots = ndimage.center_of_mass(each.labels, each.labels, each.diameters.nonzero()[0])
        pd.DataFrame(dots, columns=["y", "x"]).to_csv(tmp_path / f"dotted/points/p{patient}.csv")
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return tmp_path


def list_groups(datasets):
    return [
        {d.get_group(path) for d, paths in select_split(datasets, split).items() for path in paths}
        for split in ("training", "tuning", "test")
    ]


def load_datasets(directory):
    return find_datasets(read_config(directory / "recipe.toml").datasets, [directory])


def run_command(directory, *options):
    words = ["train-nuclei", directory / "recipe.toml", directory, "--out", directory / "out"]
    return CliRunner().invoke(app, [*map(str, [*words, *options])], catch_exceptions=False).output


def test_patient_is_in_one_split_across_datasets(data):
    training, tuning, test = list_groups(load_datasets(data))
    assert (len(training), len(tuning), len(test), len(training | tuning | test)) == (5, 1, 2, 8)


def test_split_follows_a_pattern_on_an_index_column(data):
    stems = sorted(path.stem for path in data.glob("outlined/images/*"))
    sources = [f"{'test' if stem < 'p3' else 'train'}_{stem[:2]}" for stem in stems]
    pd.Series(sources, stems, name="source").to_csv(data / "outlined/index.csv")
    fields = 'stain = "h&e"\nshare = 1\ngroup_column = "source"\ntest = "^test"'
    (data / "recipe.toml").write_text(f"[outlined]\n{fields}")
    (paths,) = select_split(load_datasets(data), "test").values()
    assert [path.stem for path in paths] == stems[:6]


def test_type_codes_become_partial_labels(data):
    (data / "recipe.toml").write_text(RECIPE + 'types.1 = ["lymphocyte", "plasma"]')
    bits = load_datasets(data)[1].encode_type_codes([1, 2])
    assert bits.tolist() == [encode_types(["plasma", "lymphocyte"]), ANY_SECTION_TYPE]


def test_shipped_config_separates_patients_and_excludes_check_only_data(real_datasets):
    training, tuning, test = list_groups(real_datasets)
    assert not training & (tuning | test)
    assert not list_groups([d for d in real_datasets if "masks" in d.annotations])[1] & test
    splits = (select_split(real_datasets, split) for split in ("training", "tuning"))
    used = {dataset.name for split in splits for dataset, paths in split.items() if paths}
    assert not used & {"he_gbm", "ihc_epcam", "ihc_deepliif"}


def test_shipped_config_describes_shipped_networks():
    architectures = {stage.name: stage.architecture for stage in read_config(SHIPPED_CONFIG).stages}
    for name in ("any-stain", "fast"):
        assert architectures[REGISTRY[name].weights.stem] == load_shipped_network(name).architecture


def test_command_trains_calibrates_and_resumes(data, smear):
    options = "--steps=2", "--rate=0.0001", f"--start={REGISTRY['default'].weights}"
    assert "Saved" in run_command(data, *options)
    network, checkpoint = (data / f"out/{name}.safetensors" for name in ("network", "checkpoint"))
    trained, shipped, written = read_network(network), load_shipped_network(), checkpoint.stat()
    assert (trained.weights["head.weight"] != shipped.weights["head.weight"]).any()
    assert (trained.calibration.membership != shipped.calibration.membership).any()
    assert fp.find_nuclei(smear, 24, model=network).model.tuned == trained
    assert "Saved" in run_command(data, *options)
    assert (read_network(network), checkpoint.stat().st_mtime_ns) == (trained, written.st_mtime_ns)
    assert "another steps (2, not 3)" in run_command(data, *options, "--steps=3")


@pytest.mark.usefixtures("weights_file")
def test_stage_distils_from_a_pretrained_teacher(data):
    stages = f"""
        [[stages]]
        name = "teacher"
        architecture = {{ encoder = "resnet18.a1_in1k", bottom_block_count = 1 }}
        steps = 1
        batch = 2

        [[stages]]
        name = "student"
        architecture = {{ hidden_widths = [16, 32, 48, 80], bottom_block_count = 2 }}
        start = '{REGISTRY["fast"].weights}'
        teacher = "teacher"
        steps = 1
        rate = 0.0001
        batch = 2
    """
    (data / "recipe.toml").write_text(RECIPE + stages)
    assert run_command(data).count("Saved") == 1
    student = read_network(data / "out/student.safetensors")
    assert student.architecture == load_shipped_network("fast").architecture


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "datasets"),
        ("[a", "Expected"),
        ("[a]\nshare = 1", "a.stain"),
        ('[a]\nshare = 1\nstain = "tea"', "a.stain"),
        ('[a]\nshare = 1\nstain = "h&e"\ntypes.1 = ["tumor"]', "a.types"),
        ('[a]\nshare = 1\nstain = "h&e"\n[[stages]]\ncrop_size = 100', "crop_size"),
        ("a = 1", "datasets.a"),
    ],
)
def test_invalid_config_names_its_field(tmp_path, text, cause):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(fp.InputError, match=f"not a valid training config.*{cause}"):
        read_config(tmp_path / "recipe.toml")


@pytest.mark.parametrize("form", ["16 bits", "floats", "grey as colour", "colours", "palette"])
def test_labels_are_read_as_people_save_them(tmp_path, form):
    labels = np.random.default_rng(0).integers(0, 5, (9, 11), np.uint8)
    colours = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), (9, 9, 9)], np.uint8)
    pixels = {
        "16 bits": labels * np.uint16(1000),
        "floats": labels.astype(np.float32),
        "grey as colour": np.dstack([labels] * 3),
        "colours": colours[labels],
        "palette": labels,
    }
    picture, path = PIL.Image.fromarray(pixels[form]), tmp_path / "labels.tif"
    if form == "palette":
        picture.putpalette(colours.tobytes())
    picture.save(path)
    assert aji(read_labels(path), labels) == 1
