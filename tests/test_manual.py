"""The commands and the code in the README and the docs."""

import re
import sys

import pytest
from programs import ROOT, succeed

from edgedet.bundle import OPENVINO_GRAPH, read_bundle

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("real", [False, True], ids=["rendered", "real"])
def test_make_demo(tmp_path, request, real):
    data = [f"DATA={request.getfixturevalue('shared') / 'data/wheat'}"] if real else []
    output = succeed("make", "demo", f"OUT={tmp_path}", *data, cwd=ROOT)
    assert "INT8 against the source" in output
    has_both = OPENVINO_GRAPH in read_bundle(tmp_path / "model.edgedet").members  # by timing
    assert ("openvino" if has_both else "onnxruntime") in output
    assert len(list((tmp_path / "predictions/drawn").iterdir())) == (62 if real else 24)


def test_the_documented_python_runs(tmp_path, fields):
    (tmp_path / "field.jpg").write_bytes((fields / "images/rendered_0000.jpg").read_bytes())
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    examples = [
        code
        for page in pages
        for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
    ]
    assert examples
    for code in examples:
        assert succeed(sys.executable, "-c", code, cwd=tmp_path)
