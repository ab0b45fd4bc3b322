"""Plots as GIS programs save them."""

import codecs
import contextlib
import json
import zipfile

import numpy as np
import pytest
import shapefile
import shapely
from hypothesis import given
from hypothesis import strategies as st
from pyproj import CRS, Transformer
from surveys import ORIGIN, UTM, ring, write_plots

from edgedet import EdgedetError
from edgedet.field.survey.plots import read_plots

IN_UTM = {"Süd": ring(0, 0, 2, 5) + ORIGIN, "007": ring(3, 0, 5, 5) + ORIGIN}
TO_DEGREES = Transformer.from_crs(UTM, 4326, always_xy=True).transform
IN_DEGREES = {name: np.column_stack(TO_DEGREES(*corners.T)) for name, corners in IN_UTM.items()}
SQUARE = ring(0, 0, 1, 1).tolist()


def write_shapefile(folder, encoding="utf-8", code_page=None):
    for earlier in folder.glob("p.*"):  # pyshp would append to it
        earlier.unlink()
    with shapefile.Writer(folder / "p", encoding=encoding) as writer:
        writer.field("PLOT_ID", "C")
        writer.field("sown", "D")
        for name, corners in IN_UTM.items():
            writer.polyz([[(*corner, 80) for corner in corners]])
            writer.record(name, "20260401")
    (folder / "p.prj").write_text(CRS(UTM).to_wkt("WKT1_ESRI"))
    if code_page:
        (folder / "p.cpg").write_text(code_page)
    return folder / "p.shp"


def zipped(path):
    with zipfile.ZipFile(path.parent / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for part in sorted(path.parent.glob("p.*")):
            archive.write(part, f"Trial 4/{part.name.upper()}")
            archive.writestr(f"__MACOSX/Trial 4/._{part.name}", "")
    return path.parent / "all.zip"


def assert_are_the_plots(plots):
    assert [plot.name for plot in plots] == list(IN_DEGREES)
    for plot, corners in zip(plots, IN_DEGREES.values()):
        assert plot.shape.hausdorff_distance(shapely.Polygon(corners)) < 1e-10


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_geojson_in_any_unicode(tmp_path, encoding):
    path = write_plots(tmp_path / "p.GeoJSON", IN_DEGREES)
    text = json.dumps(json.loads(path.read_text()), indent=1, ensure_ascii=False)
    path.write_bytes(codecs.encode(text.replace("\n", "\r\n"), encoding))
    assert_are_the_plots(read_plots(path))


@pytest.mark.parametrize(("rings", "code"), [(IN_UTM, "EPSG::32633"), (IN_DEGREES, "EPSG::4326")])
def test_geojson_that_names_its_crs(tmp_path, rings, code):
    crs = {"type": "name", "properties": {"name": f"urn:ogc:def:crs:{code}"}}
    assert_are_the_plots(read_plots(write_plots(tmp_path / "p.json", rings, crs=crs)))


@pytest.mark.parametrize("pack", [lambda path: path, zipped], ids=["loose", "zipped"])
@pytest.mark.parametrize(
    "text", [("utf-8", None), ("utf-8", "65001"), ("cp850", "OEM 850"), ("latin-1", "88591")]
)
def test_shapefiles(tmp_path, pack, text):
    assert_are_the_plots(read_plots(pack(write_shapefile(tmp_path, *text))))


def test_a_shapefile_that_names_its_code_page_in_its_header(tmp_path):
    table = write_shapefile(tmp_path, "cp1252").with_suffix(".dbf")
    content = table.read_bytes()
    table.write_bytes(content[:29] + b"\x57" + content[30:])
    assert_are_the_plots(read_plots(tmp_path / "p.shp"))


def test_a_deleted_record_takes_its_own_shape_with_it(tmp_path):
    path = write_shapefile(tmp_path)
    table = path.with_suffix(".dbf")
    table.write_bytes(table.read_bytes().replace(" Süd".encode(), "*Süd".encode()))
    (plot,) = read_plots(path)
    assert plot.name == "007"
    assert plot.shape.contains(shapely.Polygon(IN_DEGREES["007"]).centroid)


def test_holes_parts_names_and_fields(tmp_path):
    parts = [[ring(0, 0, 4, 4).tolist(), ring(1, 1, 2, 2).tolist()], [ring(4, 0, 5, 1).tolist()]]
    geometry = {"type": "MultiPolygon", "coordinates": parts}
    features = [
        {"geometry": geometry, "properties": {"Name": 0.0, "variety": "Sky\nfall\xa02\0"}},
        {"geometry": geometry, "properties": None, "id": "b"},
        {"geometry": geometry},
    ]
    path = tmp_path / "p.json"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    plots = read_plots(path)
    assert [plot.name for plot in plots] == ["0", "b", "unnamed 3"]
    assert [plot.shape.area for plot in plots] == [16] * 3
    assert list(plots[0].fields) == ["variety"]
    assert read_plots(path, "variety")[0].name == "Sky fall 2"
    with pytest.raises(EdgedetError, match="Did you mean 'variety'"):
        read_plots(path, "Variety")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"type": "FeatureCollection", "features": []}, "no plots"),
        ({"type": "Feature", "geometry": None}, "plot 1 is empty"),
        ({"type": "LineString", "coordinates": SQUARE}, "a LineString"),
        ({"type": "Polygon", "coordinates": [IN_UTM["007"].tolist()]}, "do not fit WGS 84"),
        ({"type": "Polygon", "coordinates": [[SQUARE[n] for n in (0, 2, 1, 3, 0)]]}, "crosses"),
        (
            {"type": "Polygon", "coordinates": [SQUARE], "crs": {"properties": {"name": "x"}}},
            "system",
        ),
        ([1, 2], "damaged"),
    ],
)
def test_unusable_geojson_names_the_cause(tmp_path, content, words):
    (tmp_path / "p.json").write_text(json.dumps(content))
    with pytest.raises(EdgedetError, match=f"p.json.*{words}"):
        read_plots(tmp_path / "p.json")


def test_incomplete_shapefiles_name_the_cause(tmp_path):
    with pytest.raises(EdgedetError, match="UTF-8"):
        read_plots(write_shapefile(tmp_path, "cp1252"))
    path = write_shapefile(tmp_path)
    path.with_suffix(".shx").unlink()
    assert_are_the_plots(read_plots(path))
    path.with_suffix(".prj").unlink()
    for given_path, words in (
        (path, "no .prj"),
        (zipped(path), "no .prj"),
        (tmp_path / "q.shp", "Cannot read"),
    ):
        with pytest.raises(EdgedetError, match=words):
            read_plots(given_path)


@pytest.mark.parametrize("name", ["p.json", "p.shp", "p.shx", "p.dbf", "p.prj", "all.zip"])
@given(st.lists(st.tuples(st.floats(0, 0.999), st.binary(max_size=4)), min_size=1, max_size=3))
def test_damaged_plots_give_polygons_or_a_message(tmp_path_factory, name, damage):
    folder = tmp_path_factory.getbasetemp() / "damaged-plots"
    folder.mkdir(exist_ok=True)
    zipped(write_shapefile(folder))
    write_plots(folder / "p.json", IN_DEGREES)
    content = bytearray((folder / name).read_bytes())
    for share, junk in damage:
        start = int(share * len(content))
        content[start : start + len(junk) if junk else None] = junk  # with no junk, it is cut short
    (folder / name).write_bytes(content)
    with contextlib.suppress(EdgedetError):
        assert all(plot.shape.is_valid and plot.shape.area for plot in read_plots(folder / name))
