"""A nucleus depends on its neighbourhood alone, and not on how the picture was saved."""

import cv2
import numpy as np
import pytest

import napari_fuzzy_pathology as fp

SIDE, GLASS = 512, 243


@pytest.fixture(scope="module", params=["smear", "he_kumar", "he_monuseg"])
def field(request):
    """A picture and its count. The real ones are of patients that training never saw."""
    if request.param == "smear":
        picture = fp.samples.synthetic_smear(shape=(SIDE, SIDE))
    else:
        (example, *_) = request.getfixturevalue("real_examples")(request.param, "tuning")
        picture = example.image[:SIDE, :SIDE]
    return picture, fp.find_nuclei(picture).table


def about(count):
    """Within 5%, and three nuclei more: any change of the pixels tips a few borderline ones."""
    return pytest.approx(count, abs=0.05 * count + 3)


def pen(ink):
    def draw(margin):
        stroke = cv2.line(np.zeros(margin.shape[:2], np.float32), (85, 0), (170, SIDE), 1, 85)
        return margin * np.array(ink) ** cv2.GaussianBlur(stroke, (0, 0), 4)[..., None]

    return draw


def dust(margin):
    rng = np.random.default_rng(0)
    for centre in rng.uniform(30, (220, SIDE - 30), (14, 2)):
        corners = centre + rng.normal(0, rng.uniform(2, 9), (6, 2))
        cv2.fillPoly(margin, [corners.astype(np.int32)], (25, 24, 22))
    cv2.ellipse(margin, (200, 300), (90, 160), 20, 90, 220, (50, 48, 45), 3)
    return cv2.GaussianBlur(margin, (0, 0), 1)


def scale_bar(margin):
    cv2.rectangle(margin, (30, 470), (230, 482), (0, 0, 0), -1)
    return cv2.putText(margin, "100 um", (60, 455), 0, 1.1, (0, 0, 0), 2, cv2.LINE_AA)


MARKS = {
    "blue pen": pen((0.12, 0.25, 0.7)),
    "green pen": pen((0.15, 0.55, 0.35)),
    "black pen": pen((0.08, 0.08, 0.08)),
    "red pen": pen((0.85, 0.15, 0.2)),
    "dust": dust,
    "scale bar": scale_bar,
    "black border": lambda margin: 0 * margin,
}


@pytest.mark.parametrize("mark", MARKS)
def test_a_mark_beside_the_tissue_is_not_counted_and_changes_no_count(field, mark):
    picture, clean = field
    margin = MARKS[mark](np.full((SIDE, 256, 3), GLASS, np.uint8)).astype(np.uint8)
    table = fp.find_nuclei(np.hstack([picture, margin])).table
    assert table["x"].max() < SIDE
    assert len(table) == about(len(clean))


def test_an_eyepieces_frame(field):
    picture, clean = field
    lit = np.clip((251 - np.hypot(*(np.indices((SIDE, SIDE)) - 256.0))) / 10, 0, 1)[..., None]
    table = fp.find_nuclei((picture * lit + 6 * (1 - lit)).astype(np.uint8)).table
    radii, clean_radii = (np.hypot(t["y"] - 256, t["x"] - 256) for t in (table, clean))
    assert radii.max() < 251
    assert (radii < 230).sum() == about((clean_radii < 230).sum())


def test_a_darker_piece_of_tissue(field):
    picture, clean = field
    darker = (255 * (np.rot90(picture) / 255) ** 2.5).astype(np.uint8)
    table = fp.find_nuclei(np.hstack([picture, darker])).table
    assert (table["x"] < SIDE - 20).sum() == about((clean["x"] < SIDE - 20).sum())


COPIES = {
    "flip": lambda picture: picture[::-1],
    "turn": np.rot90,
    "shift": lambda picture: picture[3:, 5:],
    "JPEG 75": lambda picture: cv2.imdecode(
        cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 75])[1],
        cv2.IMREAD_COLOR_RGB,
    ),
    "twice the size": lambda picture: cv2.resize(picture, None, fx=2, fy=2),
    "12 bits": lambda picture: picture.astype(np.uint16) * 16,
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_has_the_same_count(field, copy):
    picture, clean = field
    assert len(fp.find_nuclei(COPIES[copy](picture)).table) == about(len(clean))
