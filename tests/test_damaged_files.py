"""A damaged file of ours gives an `InputError`, or else something that works."""

import json
import random
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import napari_fuzzy_pathology as fp

STORED = Path(__file__).parent / "stored"
WORK = STORED / "v3/work/work-d79f5d07"
ODD_VALUES = None, True, -1, 0, 0.5, 10**30, float("nan"), float("inf"), "", "x", [], [[1]], {}


def damage_bytes(path, rng):
    data = bytearray(path.read_bytes())
    at = rng.randrange(min(len(data), rng.choice([400, len(data)])))
    match rng.randrange(4):
        case 0:
            del data[at:]
        case 1:
            data[at : at + 16] = bytes(len(data[at : at + 16]))
        case 2:
            data[at] ^= 1 << rng.randrange(8)
        case 3:
            data[at] = rng.randrange(256)
    path.write_bytes(data)


def damage_value(tree, rng):
    def places(node):
        for key in node if isinstance(node, dict) else range(len(node))[:3]:
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    node, key = rng.choice([*places(tree)])
    if rng.random() < 0.2:
        del node[key]
    else:
        node[key] = rng.choice(ODD_VALUES)
    return tree


def damage_array(arrays, rng):
    array = arrays.pop(name := rng.choice(sorted(arrays)))
    spoilt = array.astype(np.float32)
    spoilt.flat[rng.randrange(array.size)] = rng.choice([np.nan, np.inf])
    forms = array[1:], array[..., 1:], array[None], array.ravel()[:1], array[:0], spoilt, None
    if (form := rng.choice([*forms, array.astype(np.int8), array * 0])) is not None:
        arrays[name] = np.ascontiguousarray(form)


def damage(path, rng):
    """Spoil its bytes or its structure. The latter leaves no checksum to give it away."""
    if rng.random() < 0.05:
        path.unlink()
    elif path.suffix not in (".json", ".safetensors") or rng.random() < 0.25:
        damage_bytes(path, rng)
    elif path.suffix == ".json":
        path.write_text(json.dumps(damage_value(json.loads(path.read_text()), rng)))
    else:
        with safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["header"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        damage_array(arrays, rng) if arrays and rng.random() < 0.4 else damage_value(header, rng)
        save_file(arrays, path, {"header": json.dumps(header)})


def use_heatmap(heatmap):
    assert not np.isinf(heatmap.membership).any()
    assert np.isfinite(heatmap.table[["y", "x"]].to_numpy(float)).all()
    assert len(heatmap.shares) == len(heatmap.verdicts)


def use_results(folder):
    opened = fp.open_results(folder)
    if opened.nuclei:
        fp.Cells.of(opened.nuclei).sentences()
        np.asarray(opened.nuclei.labels)
    if opened.heatmap:
        use_heatmap(opened.heatmap)
    fp.save_work(folder.parent / "again", opened)


def rerun(out):
    fp.run_cohort(JOB, [out.parent / "in"], out, report=False, isolated=False)
    use_results(out)


JOB = fp.SegmentJob(diameter=20, pixel_size=0.5, marker="dab", nucleus_groups=2, fit_together=True)


@pytest.fixture(scope="module")
def uses(tmp_path_factory, tissue):
    """For each format, a sound file or folder and what a user would do with it."""
    field, study = tissue[:96, 300:396], tmp_path_factory.mktemp("study")
    work = fp.open_results(WORK.parent)
    (study / "in").mkdir()
    PIL.Image.fromarray(field).save(study / "in/a.png")
    for job in (JOB, fp.HeatmapJob(pixel_size=0.5)):
        assert fp.run_cohort(job, [study / "in"], study / "out").done
    tiles, head = work.heatmap.tiles, work.heatmap.head
    old_tiles = fp.load_tiles(STORED / "v1/embeddings.safetensors")

    def classify(path):
        return fp.classify_nuclei(work.nuclei, work.image, classifier=fp.load_classifier(path))

    return {
        "head": (WORK / "head.safetensors", lambda p: use_heatmap(fp.heatmap(tiles, p))),
        "old head": (
            STORED / "v1/head.safetensors",
            lambda p: use_heatmap(fp.heatmap(old_tiles, p)),
        ),
        "embeddings": (
            WORK / "embeddings.safetensors",
            lambda p: use_heatmap(fp.heatmap(fp.load_tiles(p), head)),
        ),
        "centres": (
            STORED / "v1/centres.json",
            lambda p: fp.segment(field, centers=fp.load_centers(p)),
        ),
        "nucleus model": (
            STORED / "v2/nucleus-model.json",
            lambda p: fp.find_nuclei(field, model=fp.load_nucleus_model(p)),
        ),
        "classifier": (WORK / "classifier.safetensors", classify),
        "stains": (STORED / "v3/stains.json", lambda p: fp.load_stains(p).amounts(field)),
        "saved work": (WORK.parent, use_results),
        "opened run": (study, lambda p: use_results(p / "out")),
        "rerun": (study, lambda p: rerun(p / "out")),
        "report": (study, lambda p: fp.write_report(p / "out")),
    }


def try_damaged(sound, use, seed, folder):
    rng, copy = random.Random(seed), folder / sound.name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    sound.copy(copy)
    files = [p for p in sorted(copy.rglob("*")) if p.is_file() and p.stat().st_size] or [copy]
    damage(rng.choices(files, [1 + 4 * (p.suffix == ".json") for p in files])[0], rng)
    with suppress(fp.InputError):
        use(copy)


@pytest.mark.parametrize(
    ("kind", "tries"),
    [
        *((kind, 60) for kind in ("head", "old head", "embeddings", "classifier")),
        *((kind, 20) for kind in ("centres", "nucleus model", "stains", "saved work")),
        *(("opened run", 15), ("rerun", 10), ("report", 4)),
    ],
)
def test_random_damage(uses, tmp_path, kind, tries):
    for seed in range(tries):
        try_damaged(*uses[kind], seed, tmp_path / "try")


def test_one_changed_bit_in_an_array_is_noticed(tmp_path):
    fp.load_head(WORK / "head.safetensors").save(path := tmp_path / "head.safetensors")
    data = bytearray(path.read_bytes())
    data[-20] ^= 1
    path.write_bytes(data)
    with pytest.raises(fp.InputError, match="is damaged"):
        fp.load_head(path)
