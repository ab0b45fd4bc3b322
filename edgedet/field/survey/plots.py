"""Plots from GeoJSON or a shapefile, which may be zipped."""

from __future__ import annotations

import io
import json
import re
import struct
import warnings
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import shapefile
import shapely
from pyproj import CRS
from pyproj.exceptions import ProjError
from shapely.errors import ShapelyError
from shapely.geometry import shape as as_shape

from edgedet.data.cells import column_name
from edgedet.errors import EdgedetError, choices_hint
from edgedet.field.survey.ground import WGS84, areas_only, on_earth, projection
from edgedet.files import unreadable

_NAME_FIELDS = (
    "plot",
    "plotid",
    "plotname",
    "name",
    "id",
    "plotno",
    "plotnr",
    "plotnum",
    "plotnumber",
)
_SHAPEFILE_PARTS = (".shp", ".shx", ".dbf", ".prj", ".cpg")
# GDAL writes 0x57, and no .cpg file, unless it is told otherwise.
_WESTERN_LANGUAGE_DRIVERS = (0x03, 0x57, 0x58, 0x59)
_MOST_BYTES = 2**28
_DAMAGE = (
    *(ArithmeticError, AttributeError, EOFError, LookupError, RuntimeError, TypeError, ValueError),
    *(ShapelyError, shapefile.ShapefileException, struct.error, zipfile.BadZipFile, zlib.error),
)


class Plot(NamedTuple):
    name: str
    shape: shapely.Geometry
    """In degrees of WGS 84."""
    fields: dict[str, Any]


def read_plots(path: Path, name_field: str | None = None) -> list[Plot]:
    suffix = path.suffix.lower()
    if suffix not in (".geojson", ".json", ".zip", *_SHAPEFILE_PARTS):
        raise EdgedetError(
            f"{path} is not a plots file. Give .geojson, .shp or a zipped shapefile."
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about damage, which is reported below
            if suffix in (".geojson", ".json"):
                features, crs = _from_geojson(path)
            else:
                parts = _parts_in_zip(path) if suffix == ".zip" else _parts_beside(path)
                features, crs = _from_shapefile(path, parts)
            return _plots(path, features, crs, name_field)
    except ProjError as error:
        raise EdgedetError(
            f"{path} names a coordinate system that cannot be placed on the Earth. "
            "Export the plots again in WGS 84."
        ) from error
    except (OSError, *_DAMAGE) as error:
        if isinstance(error, OSError) and error.filename:
            raise unreadable(path, error) from error
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise EdgedetError(
            f"{path} is damaged or holds no plots ({cause}). Export it again, as UTF-8."
        ) from error


def _from_geojson(path: Path) -> tuple[list[dict[str, Any]], CRS]:
    content = json.loads(path.read_bytes())
    if content["type"] == "FeatureCollection":
        features = content["features"]
    else:
        features = [content if content["type"] == "Feature" else {"geometry": content}]
    # RFC 7946 dropped "crs", but QGIS and GDAL write it for anything other than WGS 84.
    return features, CRS(content["crs"]["properties"]["name"]) if content.get("crs") else WGS84


def _parts_beside(path: Path) -> dict[str, bytes]:
    path.stat()
    return {
        part.suffix.lower(): part.read_bytes()
        for part in path.parent.iterdir()
        if part.stem == path.stem and part.suffix.lower() in _SHAPEFILE_PARTS
    }


def _parts_in_zip(path: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        entries = {PurePosixPath(entry.filename): entry for entry in archive.infolist()}
        layers = [n for n in entries if n.suffix.lower() == ".shp" and not n.name.startswith(".")]
        if len(layers) != 1:
            raise EdgedetError(
                f"{path} holds {len(layers)} shapefiles. Unzip it and give the one with the plots."
            )
        parts = {}
        for name, entry in entries.items():
            if (
                name.suffix.lower() in _SHAPEFILE_PARTS
                and name.with_suffix(layers[0].suffix) in layers
            ):
                if entry.file_size > _MOST_BYTES:
                    raise ValueError(f"{name} unpacks to over 256 MiB")
                with archive.open(entry) as member:
                    parts[name.suffix.lower()] = member.read(entry.file_size)
        return parts


def _from_shapefile(path: Path, parts: dict[str, bytes]) -> tuple[list[dict[str, Any]], CRS]:
    for suffix, holds in ((".shp", "shapes"), (".dbf", "names"), (".prj", "coordinate system")):
        if suffix not in parts:
            raise EdgedetError(
                f"{path} has no {suffix} file, which holds the plots' {holds}. "
                "Keep a shapefile's parts together, or export it again."
            )
    reader = shapefile.Reader(
        **{
            suffix[1:]: io.BytesIO(parts[suffix])
            for suffix in _SHAPEFILE_PARTS[:3]
            if suffix in parts
        },
        encoding=_declared_encoding(parts),
    )
    shapes = list(reader.iterShapes())
    if len(shapes) != len(reader):
        raise ValueError(f"it has {len(shapes)} shapes for {len(reader)} names")
    records = [reader.record(index) for index in range(len(shapes))]  # None where deleted
    features = [
        {
            "geometry": shape.__geo_interface__ if shape.points else None,
            "properties": record.as_dict(),
        }
        for shape, record in zip(shapes, records)
        if record is not None
    ]
    return features, CRS(parts[".prj"].decode("utf-8-sig"))


def _declared_encoding(parts: dict[str, bytes]) -> str:
    """By the .cpg file, as in "ANSI 1252" or "88591", or else by the table's header."""
    page = parts.get(".cpg", b"").decode("utf-8-sig").strip().rpartition(" ")[2]
    if page.isdigit():
        return f"iso8859-{page[4:]}" if page.startswith("8859") else f"cp{page}"
    return page or ("cp1252" if parts[".dbf"][29] in _WESTERN_LANGUAGE_DRIVERS else "utf-8")


def _plots(
    path: Path, features: list[dict[str, Any]], crs: CRS, name_field: str | None
) -> list[Plot]:
    if not features:
        raise EdgedetError(f"{path} holds no plots. Export it again with the polygons selected.")
    fields = [dict(feature.get("properties") or {}) for feature in features]
    known = list(dict.fromkeys(key for row in fields for key in row))
    if name_field is None:
        usual = (key for name in _NAME_FIELDS for key in known if column_name(key) == name)
        name_field = next(usual, "")
    elif name_field not in known:
        raise EdgedetError(f"{path} has no field '{name_field}'. {choices_hint(name_field, known)}")
    plots = []
    for number, (feature, row) in enumerate(zip(features, fields), 1):
        name = _as_name(row.pop(name_field, None)) or _as_name(feature.get("id"))
        # A bare number could be taken for the plot that is named so.
        name = name or (f"unnamed {number}" if known else str(number))
        plots.append(Plot(name, _outline(f"{path}: plot {name}", feature["geometry"], crs), row))
    return plots


def _as_name(value: Any) -> str:
    """On one line, with plain spaces, and without the ".0" of a whole number stored as a real."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else re.sub(r"[\x00-\x1f\x7f-\xa0]+", " ", str(value)).strip()


def _outline(which: str, geometry: Any, crs: CRS) -> shapely.Geometry:
    try:
        drawn = shapely.force_2d(as_shape(geometry)) if geometry else shapely.Polygon()
    except (TypeError, ValueError) as error:
        raise EdgedetError(f"{which} has damaged coordinates ({error}). Draw it again.") from error
    if drawn.is_empty or drawn.geom_type not in ("Polygon", "MultiPolygon"):
        kind = "empty" if drawn.is_empty else f"a {drawn.geom_type}"
        raise EdgedetError(
            f"{which} is {kind}, and has no area. Draw it as a polygon or remove it."
        )
    to_degrees = projection(crs, WGS84)
    if not on_earth(to_degrees(shapely.get_coordinates(drawn))):
        raise EdgedetError(
            f"{which} has coordinates that do not fit {crs.name}. "
            "Export the plots in WGS 84, longitude first, or with their coordinate system named."
        )
    # Mending a ring that only touches itself keeps its area. One that crosses itself is a slip.
    mended = areas_only(drawn)
    if not mended.area or abs(mended.area - drawn.area) > 1e-3 * mended.area:
        raise EdgedetError(
            f"{which} crosses itself or has no area ({shapely.is_valid_reason(drawn)}). "
            "Put its corners in order."
        )
    return shapely.transform(mended, to_degrees)
