"""Photos tagged as DJI tags them, and ground with known objects to take them of."""

import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational
from pyproj import Geod

HOME = (-91.99, 46.84)
GEOD = Geod(ellps="WGS84")


def at(east, north, origin=HOME):
    """Longitude and latitude, by pyproj."""
    east, north = np.broadcast_arrays(np.asarray(east, float), np.asarray(north, float))
    start = [np.full(east.shape, part) for part in origin]
    return GEOD.fwd(*start, np.degrees(np.arctan2(east, north)), np.hypot(east, north))[:2]


def metres_from(places, origin=HOME):
    """East and north, by pyproj."""
    places = np.asarray(places, float).reshape(-1, 2)
    bearing, _, distance = GEOD.inv(*np.tile(origin, (len(places), 1)).T, *places.T)
    return distance[:, None] * np.column_stack(
        [np.sin(np.radians(bearing)), np.cos(np.radians(bearing))]
    )


def write_photo(path, image, place=HOME, *, exif=None, as_elements=False, **changes):
    """Straight down from 100 m, 90 degrees wide. A change to None leaves that XMP tag out."""
    width = image.shape[1]
    tags = {
        "RelativeAltitude": "+100.00",
        "GimbalRollDegree": "+0.00",
        "GimbalYawDegree": "+0.00",
        "GimbalPitchDegree": "-90.00",
        "FlightYawDegree": "+0.00",
        "CalibratedFocalLength": width / 2,
        "CalibratedOpticalCenterX": width / 2,
        **changes,
    }
    form = "<drone-dji:{0}>{1}</drone-dji:{0}>" if as_elements else 'drone-dji:{0}="{1}"'
    body = "\n".join(form.format(*tag) for tag in tags.items() if tag[1] is not None)
    body = f">{body}" if as_elements else f"{body}>"
    xmp = f"<x:xmpmeta><rdf:RDF><rdf:Description {body}</rdf:Description></rdf:RDF></x:xmpmeta>"
    block = Image.Exif()
    for tag, value in (exif or {}).items():
        (block if tag in (Base.Orientation, Base.Software) else block.get_ifd(IFD.Exif))[tag] = (
            value
        )
    if place:
        block[IFD.GPSInfo] = {
            GPS.GPSLongitudeRef: "EW"[bool(place[0] < 0)],
            GPS.GPSLongitude: _sexagesimal(place[0]),
            GPS.GPSLatitudeRef: "NS"[bool(place[1] < 0)],
            GPS.GPSLatitude: _sexagesimal(place[1]),
        }
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image[..., ::-1]).save(path, exif=block, quality=95, subsampling=0)
    segment = b"http://ns.adobe.com/xap/1.0/\0" + xmp.encode()
    marker = b"\xff\xd8\xff\xe1" + (len(segment) + 2).to_bytes(2, "big")
    path.write_bytes(marker + segment + path.read_bytes()[2:])
    return path


def _sexagesimal(degrees):
    minutes, microseconds = divmod(round(abs(float(degrees)) * 3600e6), 60_000_000)
    return (*map(IFDRational, divmod(minutes, 60)), IFDRational(microseconds, 1_000_000))
