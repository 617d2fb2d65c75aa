import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.cells import classes
from napari_fuzzy_pathology.cells.redoing import redone

NAMES = np.array(["small", "large", "=brown"])


@pytest.fixture(scope="module")
def mixed(stained):
    def make(seed):
        kinds = np.random.default_rng(seed).integers(3, size=(12, 12))
        field = stained(0.7 * (kinds == 2), radius=np.array([5, 11, 8])[kinds])
        field.truth = NAMES[kinds.ravel()]
        chosen = np.concatenate([np.flatnonzero(field.truth == name)[:5] for name in NAMES])
        field.examples = dict(zip(chosen + 1, field.truth[chosen], strict=True))
        return field

    return make


def test_a_few_examples_classify_the_rest_and_another_image(mixed, tmp_path):
    first, second = mixed(0), mixed(1)
    cells = fp.classify_nuclei(first.nuclei, first.image, examples=first.examples)
    assert (cells.table["class"] == first.truth).mean() > 0.97
    assert cells.class_shares["large"] == pytest.approx(
        100 * (cells.table["class"] == "large").mean()
    )
    offered = cells.table.set_index("label")["class_membership"][cells.least_sure()]
    assert offered.is_monotonic_increasing
    assert len(offered) == 144 - 15

    cells.classifier.save(tmp_path / "classifier")
    other = fp.classify_nuclei(second.nuclei, second.image, classifier=tmp_path / "classifier")
    assert (other.table["class"] == second.truth).mean() > 0.95


def test_more_examples_do_not_describe_the_nuclei_again(mixed, monkeypatch):
    field = mixed(0)
    cells = fp.classify_nuclei(field.nuclei, field.image, examples=field.examples)
    monkeypatch.setattr(classes, "describe_nuclei", None)
    again = fp.classify_nuclei(cells, field.image, examples=field.examples | {144: "odd"})
    assert again.table["class"].iloc[-1] == "odd"
    with pytest.raises(TypeError):
        fp.classify_nuclei(cells, field.image.copy(), examples=field.examples)


def test_unnamed_groups_need_no_examples(mixed):
    field = mixed(0)
    groups = fp.classify_nuclei(field.nuclei, field.image).table["class"]
    assert adjusted_rand_score(groups, field.truth) > 0.8


def test_a_classifier_abstains_on_other_specimens_and_refuses_other_channels(tissue, smear, spots):
    classifier = fp.classify_nuclei(fp.find_nuclei(tissue), tissue).classifier
    table = fp.classify_nuclei(fp.find_nuclei(smear), smear, classifier=classifier).table
    assert set(table["class"]) == {"unknown"}
    assert table["class_membership"].isna().all()
    with pytest.raises(fp.InputError, match="other stains or channels"):
        fp.classify_nuclei(fp.find_nuclei(spots(9)), spots(9), classifier=classifier)


def test_scores_and_classes_follow_a_correction(mixed):
    field = mixed(0)
    scored = fp.score_marker(field.nuclei, field.image, thresholds=0.3)
    cells = fp.classify_nuclei(scored, field.image, examples=field.examples)
    corrected = fp.remeasure(cells, field.labels * (field.labels > 2), field.image)
    again = redone(cells, corrected, field.image)
    assert again.table["positive"].tolist() == (field.truth[2:] == "=brown").tolist()
    assert (again.table["class"] == field.truth[2:]).mean() > 0.95


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"examples": {1: "a", 2: "a"}}, "two classes"),
        ({"examples": {1: "a", 999: "b"}}, "label 999"),
        ({"examples": {1: "a", 2: "b"}, "n_clusters": 2}, "only one"),
        ({"n_clusters": 500}, "500 groups"),
        ({"classifier": __file__}, "not a nucleus classifier"),
    ],
)
def test_bad_requests_name_their_cause(mixed, options, cause):
    field = mixed(0)
    with pytest.raises(fp.InputError, match=cause):
        fp.classify_nuclei(field.nuclei, field.image, **options)
