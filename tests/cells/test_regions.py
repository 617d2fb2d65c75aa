import gzip
import json
import zipfile

import numpy as np
import pytest
import shapely
from matplotlib.path import Path as PolygonPath

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.cells.names import make_unique
from napari_fuzzy_pathology.cells.statistics import statistics


def build_box(top, left, bottom, right):
    """Return the (y, x) polygon around the pixels ``[top:bottom, left:right]``."""
    return np.array([(top, left), (top, right), (bottom, right), (bottom, left)]) - 0.5


def build_ring(top, left, bottom, right):
    """Return the closed GeoJSON ring around the same pixels."""
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def build_feature(*coordinates, geometry_type="Polygon", **properties):
    geometry = {"type": geometry_type, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


@pytest.fixture
def write_json(tmp_path):
    def write(content):
        (tmp_path / "regions.geojson").write_text(json.dumps(content))
        return tmp_path / "regions.geojson"

    return write


def get_rows(table, columns=("region", "area_mm2", "nuclei")):
    return table[list(columns)].to_numpy().tolist()


def measure_pixels(path, nuclei, **options):
    """Measure with 1 mm pixels, so that ``area_mm2`` counts pixels."""
    return fp.measure_regions(path, nuclei, pixel_size=1000, **options)


@pytest.fixture(scope="module")
def cells(stained):
    field = stained([[0, 0, 0.28, 0.8]] * 4)
    return fp.score_marker(field.nuclei, field.image)


def test_areas_densities_and_scores_are_plain_arithmetic(cells):
    regions = {
        "right": build_box(0, 64, 128, 128),
        "corner": [(0, 0), (0, 70), (70, 0)],
        "two": [build_box(0, 0, 32, 32), build_box(96, 96, 500, 500)],
        "beyond": build_box(200, 200, 300, 300),
    }
    table = fp.measure_regions(regions, cells).set_index("region")
    areas = np.array([128 * 64, 70 * 70 / 2, 2 * 32 * 32, 0]) * 0.25e-6
    np.testing.assert_allclose(table["area_mm2"], areas)
    assert table["nuclei"].tolist() == [8, 3, 2, 0]
    np.testing.assert_allclose(table["nuclei_per_mm2"], [*([8, 3, 2] / areas[:3]), np.nan])
    np.testing.assert_allclose(table["h_score"], [200, 0, 150, np.nan])
    assert table.loc["right", ["grade_0", "grade_1", "grade_3"]].tolist() == [0, 4, 4]
    assert fp.assign_regions(cells, regions).table["region"].tolist()[:6] == [
        *("two", "corner", "right", "right", "corner", "outside")
    ]


def test_without_nuclei_or_a_pixel_size_areas_are_in_pixels():
    table = fp.measure_regions({"a": build_box(0, 0, 10, 30), "b": build_box(0, 0, 10, 10)})
    assert table.to_numpy().tolist() == [["a", 300, 0.75], ["b", 100, 0.25]]
    assert list(table) == ["region", "area_px2", "area_share"]


def test_a_nucleus_on_a_shared_border_counts_once(cells):
    halves = {"left": build_box(0, 0, 128, 48.5), "right": build_box(0, 48.5, 128, 128)}
    assert fp.measure_regions(halves, cells)["nuclei"].sum() == 16


def test_area_is_clipped_to_the_image(cells):
    table = measure_pixels({"all": build_box(-9, -9, 999, 999)}, cells)
    assert get_rows(table) == [["all", 128 * 128, 16]]


def test_qupath_annotations_keep_their_names_and_holes(cells, write_json):
    tumor = {"classification": {"name": "Tumor"}}
    features = [
        build_feature(build_ring(0, 0, 96, 96), build_ring(32, 32, 64, 64), **tumor),
        build_feature(build_ring(0, 96, 64, 128), **tumor),
        build_feature(build_ring(0, 0, 9, 9), objectType="detection"),
    ]
    table = measure_pixels(write_json({"features": features}), cells)
    assert get_rows(table, ["region", "area_mm2", "nuclei", "grade_3", "class"]) == [
        ["Tumor", 8 * 32 * 32, 8, 0, "Tumor"],
        ["Tumor 2", 2 * 32 * 32, 2, 2, "Tumor"],
    ]


RING = build_ring(0, 32, 64, 128)
POLYGON, POINT = build_feature(RING)["geometry"], {"type": "Point", "coordinates": [5, 5]}
TUMOR = build_feature(RING, classification={"name": "Tumor", "colorRGB": -3670016})
DETECTION = build_feature(build_ring(0, 0, 9, 9))
HALVES = [build_ring(0, 32, 64, 100)], [build_ring(0, 64, 64, 128)]
# Goes round the rectangle, and then once more round its left part.
LOOP = [*RING[:4], [32, 0], [100, 0], [100, 64], [32, 64], [32, 0]]
GEOJSON_DIALECTS = {
    "qupath 0.2": (
        "Tumor",
        [TUMOR | {"id": "PathAnnotationObject"}, DETECTION | {"id": "PathCellObject"}],
    ),
    "qupath 0.3": ("Tumor", [TUMOR, DETECTION | {"properties": {"object_type": "tile"}}]),
    "derived class": ("a: b", build_feature(RING, classification={"names": ["a", "b"]})),
    "nan measurement": ("a", build_feature(RING, name="a", measurements={"Positive %": np.nan})),
    "hierarchy": (
        "Tumor",
        {"root": {"geometry": None, "properties": {"objectType": "root", "childObjects": [TUMOR]}}},
    ),
    "geopandas nulls": (
        "region",
        build_feature(RING, objectType=None, name=None, classification=np.nan) | {"id": "0"},
    ),
    "geopandas json": ("a", build_feature(RING, classification='{ "name": "a", "color": [ 1 ] }')),
    "geopandas repr": ("a", build_feature(RING, classification="{'name': 'a', 'color': [1]}")),
    "plain class": ("a", build_feature(RING, classification="a")),
    "braces in name": ("{name}", build_feature(RING, name="{name}")),
    "numeric name": ("0", build_feature(RING, name=0.0)),
    "null properties": ("region", [TUMOR | {"properties": None}, TUMOR | {"geometry": None}]),
    "bare geometry": ("region", POLYGON),
    "bare geometries": ("region", [POINT, POLYGON]),
    "collection": ("region", {"type": "GeometryCollection", "geometries": [POINT, *[POLYGON] * 2]}),
    "3d coordinates": ("region", build_feature([[*vertex, 7] for vertex in RING])),
    "open ring": ("region", build_feature(RING[:-1])),
    "degenerate rings": ("region", [build_feature(RING, RING[:2]), build_feature(RING[:2])]),
    "overlapping parts": ("region", build_feature(*HALVES, geometry_type="MultiPolygon")),
    "loop": ("region", build_feature(LOOP)),
}


@pytest.mark.parametrize("dialect", GEOJSON_DIALECTS)
def test_geojson_dialects_give_the_same_region(cells, write_json, dialect):
    name, content = GEOJSON_DIALECTS[dialect]
    assert get_rows(measure_pixels(write_json(content), cells)) == [[name, 64 * 96, 6]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encoding_and_compression_do_not_matter(cells, tmp_path, encoding):
    content = json.dumps(build_feature(RING, name="Épithélium"), ensure_ascii=False).encode(
        encoding
    )
    (tmp_path / "a.json").write_bytes(content)
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(content))
    with zipfile.ZipFile(tmp_path / "a.geojson.zip", "w") as archive:
        archive.writestr("a.geojson", content)
    tables = [get_rows(measure_pixels(path, cells)) for path in tmp_path.iterdir()]
    assert tables == [[["Épithélium", 64 * 96, 6]]] * 3


def test_self_intersecting_polygon_keeps_both_halves(cells, write_json):
    path = write_json(build_feature([[0, 0], [128, 64], [128, 0], [0, 64], [0, 0]]))
    assert get_rows(measure_pixels(path, cells)) == [["region", 128 * 64 / 2, 4]]


def test_microarray_cores_are_regions(cells, write_json):
    cores = [
        build_feature(build_ring(0, 0, 64, 64), objectType="tmaCore", name="A-1"),
        build_feature(build_ring(0, 64, 32, 96), name="A-2", isMissing=True)
        | {"id": "TMACoreObject"},
    ]
    table = fp.measure_regions(write_json(cores), cells)
    assert get_rows(table, ["region", "nuclei", "missing"]) == [["A-1", 4, False], ["A-2", 1, True]]


def test_explicit_names_take_precedence_over_generated_ones(cells, write_json):
    tumor = {"classification": {"name": "Tumor"}}
    properties = [tumor, tumor, {"name": "Tumor 2"}, {"name": "Tumor"}]
    path = write_json(
        [build_feature(build_ring(32 * i, 0, 32 * i + 32, 128), **properties[i]) for i in range(4)]
    )
    expected = ["Tumor 3", "Tumor 4", "Tumor 2", "Tumor"]
    assert fp.measure_regions(path, cells)["region"].tolist() == expected
    assert fp.assign_regions(cells, path).table["region"].tolist() == [*np.repeat(expected, 4)]


@pytest.mark.parametrize("seed", range(5))
def test_unique_names_retain_each_first_occurrence(seed):
    names = np.random.default_rng(seed).choice(["a", "a 2", "a 3", "a 2 2", "b"], 12).tolist()
    unique_names = make_unique(names)
    assert len(set(unique_names)) == len(names)
    assert all(unique_names[names.index(name)] == name for name in names)


def test_region_named_outside_differs_from_no_region(cells):
    assigned = fp.assign_regions(cells, {"outside": build_box(0, 0, 32, 128)})
    assert assigned.table["region"].tolist() == ["outside"] * 4 + ["outside 2"] * 12


def test_class_names_do_not_overwrite_columns(stained):
    field = stained([[0, 0.4, 0.8, 0.8]] * 4)
    examples = dict(enumerate(["nuclei", "CD8", "CD8_low", "CD8_low"] * 4, start=1))
    cells = fp.classify_nuclei(field.nuclei, field.image, examples=examples)
    table = measure_pixels({"all": build_box(0, 0, 128, 128)}, cells)
    columns = ["nuclei_per_mm2", "nuclei_class_per_mm2", "nuclei_class_count", "CD8_low_count"]
    assert get_rows(table, columns) == [[16 / 128**2, 4 / 128**2, 4, 8]]
    summary = statistics(cells, 1)
    assert summary["percent_class_CD8_low"] < summary["percent_class_CD8"] == 25
    assert summary["percent_class_CD8_low_class"] == 50


def test_class_rows_count_overlaps_once(cells, write_json):
    path = write_json(
        [
            build_feature(build_ring(0, 0, 64, 64), name="first", classification="Tumor"),
            build_feature(build_ring(32, 32, 96, 96), classification="Tumor"),
            build_feature(build_ring(96, 0, 128, 32), name="gland"),
            build_feature(build_ring(96, 96, 128, 128), name="gland"),
        ]
    )
    table = measure_pixels(path, cells, by="class")
    assert get_rows(table) == [["Tumor", 7 * 32 * 32, 7], ["gland", 2 * 32 * 32, 2]]
    counts = fp.assign_regions(cells, path, by="class").table["region"].value_counts()
    assert counts.to_dict() == {"Tumor": 7, "gland": 2, "outside": 7}


def test_annotations_apply_to_their_planes(stained, write_json):
    field = stained(np.zeros((4, 4)))
    image = fp.Image.of(np.stack([field.image] * 3), axes="ZYXC")
    nuclei = fp.Nuclei.from_labels(np.stack([field.labels] * 3), image)
    features = [TUMOR | {"geometry": POLYGON | {"plane": {"z": z}}} for z in (0, 2, 5)]
    path = write_json(features)
    table = fp.measure_regions(path, nuclei)
    assert get_rows(table, ["region", "z", "nuclei", "area_share"]) == [
        ["Tumor", 0, 6, 1],
        ["Tumor", 2, 6, 1],
    ]
    assigned = fp.assign_regions(nuclei, path).table
    assert assigned.loc[assigned["region"] == "Tumor", "z"].tolist() == [0] * 6 + [2] * 6
    assert fp.measure_regions(path, field.nuclei)["region"].is_unique
    with pytest.raises(fp.InputError, match=r"\(5, 0\), outside the stack"):
        fp.measure_regions(write_json(features[2]), nuclei)


@pytest.mark.parametrize("seed", range(8))
def test_members_match_matplotlib(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(rng.integers(5, 300, 2)) < 0.05
    nuclei = fp.Nuclei.from_labels(mask, np.zeros(mask.shape, np.uint8))
    triangles = {
        str(index): rng.uniform(-20, 300, 2) + rng.normal(0, 10 ** rng.uniform(0, 3), (3, 2))
        for index in range(rng.integers(1, 60))
    }
    points = nuclei.table[["y", "x"]].to_numpy()
    inside = np.array([PolygonPath(value).contains_points(points) for value in triangles.values()])
    table = fp.measure_regions(triangles, nuclei)
    assert table["nuclei"].tolist() == inside.sum(axis=1).tolist()
    smallest = np.where(inside, table[["area_px2"]], np.inf).min(axis=0)
    areas = table.set_index("region")["area_px2"]
    assigned = fp.assign_regions(nuclei, triangles).table["region"]
    np.testing.assert_array_equal(assigned.map(areas).fillna(np.inf), smallest)


def test_each_region_tests_only_nearby_nuclei(monkeypatch):
    mask = np.tile(np.pad([[True]], ((1, 0), (1, 0))), (60, 60))
    nuclei, tested_counts = fp.Nuclei.from_labels(mask, np.zeros(mask.shape, np.uint8)), []
    contains_xy = shapely.contains_xy

    def record_count(geometry, y, x):
        tested_counts.append(len(y))
        return contains_xy(geometry, y, x)

    monkeypatch.setattr(shapely, "contains_xy", record_count)
    boxes = {(y, x): build_box(8 * y, 8 * x, 8 * y + 8, 8 * x + 8) for y, x in np.ndindex(15, 15)}
    assert set(fp.assign_regions(nuclei, boxes).table["region"].value_counts()) == {16}
    assert 3600 <= sum(tested_counts) < 2 * 3600


def test_regions_of_an_image_without_nuclei(stained):
    field, regions = stained([[0]]), {"a": build_box(0, 0, 8, 8), "empty": shapely.Polygon()}
    nuclei = fp.Nuclei.from_labels(0 * field.labels, field.image)
    assert get_rows(measure_pixels(regions, nuclei)) == [["a", 64, 0], ["empty", 0, 0]]
    assert fp.assign_regions(nuclei, regions).table["region"].tolist() == []


def test_a_tissue_map_gives_its_labels_areas_and_nuclei(tissue):
    tissue_map = fp.map_tissue(tissue, pixel_size=0.5, abstain=False)
    cells = fp.classify_nuclei(fp.find_nuclei(tissue), tissue, n_clusters=2)
    table, count = fp.measure_regions(tissue_map, cells), len(tissue_map.classes) + 1
    point_labels = tissue_map.labels[*np.floor(cells.table[["y", "x"]] + 0.5).to_numpy(int).T]
    np.testing.assert_allclose(
        table["area_mm2"], np.bincount(tissue_map.labels.ravel(), None, count)[1:] * 0.25e-6
    )
    assert table["nuclei"].tolist() == np.bincount(point_labels, minlength=count)[1:].tolist()
    assert (table["group 1_count"] + table["group 2_count"]).equals(table["nuclei"])


@pytest.mark.parametrize("regions", [{}, {"a": [(0, 0), (1, 1)]}, {"a": 3}, [1], __file__])
def test_invalid_regions_are_rejected(regions):
    with pytest.raises(fp.InputError):
        fp.measure_regions(regions)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(TUMOR).encode()[:-9], "not valid GeoJSON.*EOF"),
        (gzip.compress(json.dumps(TUMOR).encode(), mtime=0)[:-9], "EOFError"),
        (b"PK", "BadZipFile"),
        (b"[1]", "not valid GeoJSON"),
        (json.dumps(build_feature([[np.nan, 0], *RING])).encode(), "finite coordinates"),
        (json.dumps([POINT]).encode(), "encloses an area"),
    ],
    ids=["truncated", "truncated gzip", "truncated zip", "other json", "nan vertex", "points"],
)
def test_invalid_file_names_its_cause(tmp_path, content, cause):
    (tmp_path / "a.geojson").write_bytes(content)
    with pytest.raises(fp.InputError, match=cause):
        fp.measure_regions(tmp_path / "a.geojson")


def test_invalid_options_name_the_parameter(smear):
    with pytest.raises(fp.InputError, match=r"by must be .* got 'name'"):
        fp.measure_regions({"a": build_box(0, 0, 8, 8)}, by="name")
    with pytest.raises(fp.InputError, match=r"region must be .* finite"):
        fp.segment(smear, region=[[(0, 0), (0, 9), (np.nan, 9)]])


def test_filters_drop_rows_and_their_pixels(stained):
    field = stained(np.zeros((1, 4)), radius=[3, 7, 7, 16])
    assert fp.filter_nuclei(field.nuclei, keep_edge=False).table["label"].tolist() == [1, 2, 3]
    retained = fp.filter_nuclei(field.nuclei, min_area=20, max_area=100, min_membership=0.9)
    assert retained.table["label"].tolist() == np.unique(retained.labels)[1:].tolist() == [2, 3]
    assert field.nuclei.labels.max() == 4
