"""A short cut for ordinary JPEGs, where reading them is most of the work."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from edgedet.sources.images import read_image

_END = b"\xff\xd9"


def read_photo(path: Path) -> np.ndarray:
    """What `read_image` gives. OpenCV decodes straight to BGR, with half the memory and no lock."""
    # Whatever is unusual or damaged is left to `read_image`, which names the fault.
    with suppress(Exception), Image.open(path, formats=["JPEG"]) as header:
        if header.mode == "RGB" and header.getexif().get(ExifTags.Base.Orientation, 1) == 1:
            content = path.read_bytes()
            # Older OpenCVs fill a file that is cut short with grey.
            if content.rstrip(b"\0").endswith(_END):
                flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
                pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
                if pixels is not None:
                    return pixels
    return read_image(path)
