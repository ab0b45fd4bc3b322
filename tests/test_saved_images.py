"""However a picture is saved or held, it gives the clean file's detections."""

import cv2
import numpy as np
import pytest
from PIL import Image
from support import assert_same

from edgedet import EdgedetError


def read_only(frame):
    return np.frombuffer(frame.tobytes(), np.uint8).reshape(frame.shape)


@pytest.mark.parametrize(
    "hold",
    [
        read_only,
        np.asfortranarray,
        lambda frame: frame.repeat(2, 1)[:, ::2],
        lambda frame: frame[::-1, :, ::-1].copy()[::-1, :, ::-1],
        lambda frame: np.dstack([frame, frame[..., 0]])[..., :3],
    ],
    ids=["read-only", "fortran", "strided", "reversed", "padded"],
)
def test_arrays(detector, field, hold):
    assert_same(detector(hold(field[0])), detector(field[0]))


def test_a_drones_jpeg_with_a_preview_inside(detector, field, tmp_path):
    image = Image.fromarray(field[0][..., ::-1])
    image.save(tmp_path / "clean.jpg")
    image.save(tmp_path / "DJI.JPG", "MPO", save_all=True, append_images=[image.reduce(8)])
    assert Image.open(tmp_path / "DJI.JPG").n_frames == 2
    assert_same(detector(tmp_path / "DJI.JPG"), detector(tmp_path / "clean.jpg"))


@pytest.mark.parametrize("name", ["deep.png", "deep.tif"])
def test_sixteen_bit_colour(detector, field, tmp_path, name):
    cv2.imwrite(str(tmp_path / name), field[0].astype(np.uint16) * 257)
    assert_same(detector(tmp_path / name), detector(field[0]))


@pytest.mark.parametrize("name", ["dark.png", "dark.tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_twelve_bits_stored_as_sixteen_never_pass_for_an_empty_scene(
    detector, field, tmp_path, name, channels
):
    cv2.imwrite(str(tmp_path / name), field[0][:64, :64, :channels].astype(np.uint16) * 16)
    with pytest.raises(EdgedetError, match=f"{name}.*12 bits.*8-bit"):
        detector(tmp_path / name)
