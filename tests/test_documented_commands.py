"""Every `edgedet` command in the manual, as typed but for its placeholders and its duration."""

import re
import shlex
import shutil

import cv2
import numpy as np
import pytest
import shapefile
import typer
from flights import at, write_photo
from footage import write_video
from programs import ROOT
from pyproj import CRS
from surveys import ORIGIN, UTM, ring, write_mosaic, write_plots

from edgedet.cli import app
from edgedet.data.rendered import render_field
from edgedet.locate import locate

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("models/*/*.md"))]
# Other tests have the servers and stand-ins for these. The teacher's backbone is a download.
ONLY_PARSED = re.compile(r"rtsp://|--cluster|teacher")
BRIEF = {
    "train": ["--time", "0.01s", "--size", "64", "--set", "batch_size=2"],
    "export": ["--max-map-loss", "100", "--max-count-bias", "100"],
    "bench": ["--seconds", "0.05"],
}


def commands(page):
    blocks = "".join(re.findall(r"```\w*\n(.*?)```", page.read_text(), re.S))
    text = re.sub(r"\\\n| *\n +(?=\[)", " ", blocks)
    text = re.sub(r" \[.*?\]|(?<=\w)\|[\w|-]+", "", text)  # optional parts, and further choices
    text = text.replace("$SITES", "uq*").replace("train MODEL", "train edgedet-n")
    text = text.replace("MODEL", "edgedet-n.wheat").replace("train RUN", "train lsm-yolo.wheat")
    return [shlex.split(line, comments=True) for line in re.findall(r"^edgedet (.*)", text, re.M)]


each_page = pytest.mark.parametrize(
    "page", list(filter(commands, PAGES)), ids=lambda page: str(page.relative_to(ROOT))
)


@pytest.fixture
def files(tmp_path):
    """What the commands name."""
    rows, scenes = ["image,xmin,ymin,xmax,ymax,site"], tmp_path / "DATA"
    scenes.mkdir()
    for number, site in enumerate(["ethz_1"] * 6 + ["uq_1", "utokyo_1"]):
        image, boxes = render_field(number, (640, 640))
        cv2.imwrite(str(scenes / f"{number}.jpg"), image)
        rows += [",".join([f"{number}.jpg", *map(str, box), site]) for box in boxes]
    (scenes / "labels.csv").write_text("\n".join(rows))
    for name in ("GWHD", "PHOTOS", "photos"):
        shutil.copytree(scenes, tmp_path / name, dirs_exist_ok=True)
    for name in ("field.jpg", "more.jpg"):
        shutil.copy(scenes / "0.jpg", tmp_path / name)
    for name in ("flight.mp4", "DJI_0001.MP4"):
        write_video(tmp_path / name, [image] * 4)
    shutil.copy(locate("edgedet-n.wheat"), tmp_path / "wheat.edgedet")
    write_photo(tmp_path / "flight/a.jpg", image, at(0, 0), RelativeAltitude=3)
    write_mosaic(tmp_path / "orthomosaic.tif", image)
    plot = ring(1, -3, 3, -1) + ORIGIN
    crs = {"type": "name", "properties": {"name": UTM}}
    write_plots(tmp_path / "plots.geojson", {"a": plot}, crs=crs)
    with shapefile.Writer(tmp_path / "plots") as plots:
        plots.field("plot")
        plots.poly([np.flip(plot, 0).tolist()])
        plots.record("a")
    (tmp_path / "plots.prj").write_text(CRS(UTM).to_wkt("WKT1_ESRI"))


@each_page
def test_they_parse(page):
    known = typer.main.get_command(app).commands
    for name, *arguments in commands(page):
        assert known[name].make_context(name, arguments).params


@pytest.mark.slow
@each_page
@pytest.mark.usefixtures("files")
def test_they_run(page, cli, tmp_path, request):
    if page.name == "README.md":
        shutil.copy(request.getfixturevalue("shared") / "peers/yolo11n-wheat.pt", "best.pt")
    if page.name == "jetson.md":
        for fixture in ("gpu", "board"):
            request.getfixturevalue(fixture)
    for words in commands(page):
        line = re.sub(r" --epochs \d+", "", shlex.join(words))
        if not ONLY_PARSED.search(line):
            if words[0] == "train":
                shutil.rmtree(tmp_path / words[words.index("-o") + 1], ignore_errors=True)
            run = cli(*shlex.split(line), *BRIEF.get(words[0], []))
            # Without a meter, a limit on watts cannot be met.
            assert run.code == 0 or run.err.endswith("No row is within the budget."), run.err
