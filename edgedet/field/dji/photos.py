"""The pose in a DJI photo's EXIF and XMP tags."""

from __future__ import annotations

import logging
import os
import re
from pathlib import Path
from typing import Any, Mapping

from PIL.ExifTags import GPS, Base

from edgedet.errors import EdgedetError
from edgedet.field.dji.lens import field_of_view, focal_pixels
from edgedet.field.dji.recorded import complete_pose, number, position
from edgedet.field.pose import Pose
from edgedet.sources.images import Tags, read_tags

log = logging.getLogger(__name__)

EDITING_RISK = "Turning or cropping a photo leaves its tags as they were, and its positions wrong."

# DJI writes attributes, which editors rewrite as elements.
_XMP_TAG = re.compile(r"""(?<!/)drone-dji:(\w+)\s*(?:=\s*["']|>)([^"'<]*)""")
# The gimbal's angles are those of the stored pixels, and frames are read upright.
_ROLL_BY_ORIENTATION = {0: 0, 1: 0, 3: 180, 6: -90, 8: 90}


def photo_pose(path: str | os.PathLike[str], **given: float | None) -> Pose:
    """The pose of a photo. Keywords, named as in `Pose`, replace what its tags say or lack."""
    tags = read_tags(Path(path))
    remedy = "Use the photo as the drone wrote it, since editors drop tags, or state: {}."
    pose = pose_in(tags, Path(path), given, remedy)
    if editor_of(tags):
        log.warning("%s was saved again by %s. %s", path, editor_of(tags), EDITING_RISK)
    return pose


def pose_in(tags: Tags, path: Path, given: Mapping[str, float | None], remedy: str) -> Pose:
    turn = _ROLL_BY_ORIENTATION.get(tags.exif.get(Base.Orientation, 1))
    if turn is None:
        raise EdgedetError(f"{path} has been mirrored. Use the photo as the drone wrote it.")
    dji = dict(_XMP_TAG.findall(tags.xmp))
    stored_size = tags.size[::-1] if turn % 180 else tags.size
    recorded = {
        **_position(tags.gps, dji),
        **_lens(tags, dji, stored_size),
        "height": number(dji.get("RelativeAltitude")),
        "yaw": number(dji.get("GimbalYawDegree")),
        "pitch": number(dji.get("GimbalPitchDegree")),
        "roll": ((number(dji.get("GimbalRollDegree")) or 0) + turn) % 360,
    }
    return complete_pose(str(path), recorded, given, remedy)


def editor_of(tags: Tags) -> str:
    """The program that last saved the photo; empty if it is the firmware, which is a number."""
    software = str(tags.exif.get(Base.Software, "")).strip("\0 ")
    return software if re.search(r"[A-Za-z]{4}", software) else ""


def is_colour(tags: Tags) -> bool:
    """False for the thermal and single-band photos that some drones save beside each colour one."""
    dji = dict(_XMP_TAG.findall(tags.xmp))
    return dji.get("ImageSource") != "InfraredCamera" and dji.get("BandName", "RGB") in ("", "RGB")


def _position(gps: Mapping[int, Any], dji: Mapping[str, str]) -> dict[str, float]:
    if dji.get("GpsStatus") == "Invalid":
        return {}
    # EXIF first, since that is what tools correct after the flight.
    return position(
        _degrees(gps.get(GPS.GPSLatitude), gps.get(GPS.GPSLatitudeRef), {"N": 1, "S": -1}),
        _degrees(gps.get(GPS.GPSLongitude), gps.get(GPS.GPSLongitudeRef), {"E": 1, "W": -1}),
    ) or position(
        number(dji.get("GpsLatitude")), number(dji.get("GpsLongitude", dji.get("GpsLongtitude")))
    )


def _degrees(parts: Any, side: Any, signs: Mapping[str, int]) -> float | None:
    sign = signs.get(str(side).strip("\0 ").upper())
    values = [number(part) for part in parts] if isinstance(parts, tuple) else [number(parts)]
    known = [value / 60**place for place, value in enumerate(values) if value is not None]
    return sign * sum(known) if sign and len(known) == len(values) else None


def _lens(tags: Tags, dji: Mapping[str, str], stored_size: tuple[int, int]) -> dict[str, Any]:
    if (number(tags.exif.get(Base.DigitalZoomRatio)) or 1) > 1.01:
        return {}  # some models count the zoom in their focal length, and some do not
    centre = number(dji.get("CalibratedOpticalCenterX"))
    resized_by = stored_size[0] / (2 * centre) if centre else 1
    # After a date: fx, fy, cx, cy, k1, k2, p1, p2, k3.
    terms = [number(term) for term in dji.get("DewarpData", "").rpartition(";")[2].split(",")]
    calibrated = number(dji.get("CalibratedFocalLength"))
    equivalent = number(tags.exif.get(Base.FocalLengthIn35mmFilm))
    distortion: tuple[float | None, ...] = ()
    if number(dji.get("DewarpFlag")) == 0 and len(terms) == 9 and None not in terms and terms[0]:
        focal_length, distortion = terms[0] * resized_by, (terms[4], terms[5], terms[8])
    elif calibrated and centre:
        focal_length = calibrated * resized_by
    elif equivalent:
        focal_length = focal_pixels(equivalent, stored_size)
    else:
        return {}
    return {"field_of_view": field_of_view(focal_length, tags.size[0]), "distortion": distortion}
