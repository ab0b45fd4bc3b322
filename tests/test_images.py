import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from edgedet import EdgedetError
from edgedet.sources.images import as_bgr, list_images, read_image, read_size

RGB = np.random.default_rng(0).integers(0, 256, (40, 100, 3), np.uint8)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_made_upright(tmp_path, suffix, orientation):
    stored = Image.fromarray(RGB)
    stored.getexif()[0x0112] = orientation
    stored.save(tmp_path / f"turned.{suffix}", exif=stored.getexif())
    Image.fromarray(RGB).save(tmp_path / f"plain.{suffix}")
    decoded = Image.fromarray(np.array(Image.open(tmp_path / f"plain.{suffix}")))
    decoded.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(decoded)

    path = tmp_path / f"turned.{suffix}"
    assert read_size(path) == upright.size == ((40, 100) if orientation > 4 else (100, 40))
    assert np.array_equal(read_image(path), np.array(upright)[..., ::-1])
    assert np.array_equal(as_bgr(Image.open(path)), read_image(path))
    assert np.array_equal(read_image(path, (3, 5, 30, 21)), read_image(path)[5:21, 3:30])


@pytest.mark.parametrize(
    ("mode", "format_"),
    [("L", "PNG"), ("LA", "PNG"), ("P", "PNG"), ("RGBA", "PNG"), ("CMYK", "TIFF")],
)
def test_other_modes_and_misleading_names(tmp_path, mode, format_):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / "blé 小麦.JPG", format_)
    expected = np.array(image.convert("RGB"))[..., ::-1]
    assert np.array_equal(read_image(tmp_path / "blé 小麦.JPG"), expected)


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, suffix):
    Image.fromarray(RGB[..., 0].astype(np.uint16) * 257).save(tmp_path / f"deep.{suffix}")
    assert np.array_equal(read_image(tmp_path / f"deep.{suffix}"), RGB[..., [0, 0, 0]])


@pytest.mark.parametrize("format_", ["JPEG", "PNG", "BMP", "TIFF", "WEBP"])
@pytest.mark.parametrize("share", [0, 0.003, 0.5])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_empty_or_cut_file_is_named(tmp_path, format_, share):
    content = io.BytesIO()
    Image.fromarray(RGB).save(content, format_)
    (tmp_path / "cut.jpg").write_bytes(content.getvalue()[: int(share * content.tell())])
    with pytest.raises(EdgedetError, match=r"cut\.jpg.*again"):
        read_image(tmp_path / "cut.jpg")


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    Image.new("1", (14_000, 14_000)).save(tmp_path / "huge.png")
    with pytest.raises(EdgedetError, match=r"huge\.png is too large"):
        read_image(tmp_path / "huge.png")


def test_listing_skips_hidden_files_and_other_kinds(tmp_path):
    for name in ("b.JPG", "sub/a.png", "._b.JPG", ".trash/c.jpg", "notes.txt", "album.jpg/d.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    expected = [tmp_path / name for name in ("album.jpg/d.jpg", "b.JPG", "sub/a.png")]
    assert list_images(tmp_path) == expected
