"""Sorting the sources of a prediction into photos and footage, before any work starts."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Sequence

from edgedet.errors import EdgedetError
from edgedet.predict.output import LOG
from edgedet.sources.images import images_at, list_images
from edgedet.sources.opening import names_images
from edgedet.sources.video import VIDEO_SUFFIXES, VideoSource

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Footage:
    source: str = field(repr=False)
    name: str
    """Without any password."""
    short_name: str
    video_file: Path | None = None


def sort_sources(sources: Sequence[str], *, track: bool) -> tuple[list[Path], list[Footage]]:
    """To track, a folder of images is footage too."""
    photos, footage = [], []
    for source in dict.fromkeys(sources):
        if not names_images(source):
            footage.append(_footage(source, alone=len(sources) == 1))
            continue
        path = Path(source)
        videos = _videos_in(path)
        if videos and not list_images(path):
            footage += [_footage(str(video), alone=False) for video in videos]
            continue
        if videos:
            log.warning("%s also holds videos, such as %s. Name them to run them.", path, videos[0])
        if not track:
            photos.append(path)
        elif not path.is_dir():
            raise EdgedetError(
                f"{path} is one image. To track, give a video or a folder of frames."
            )
        else:
            images_at(path)
            footage.append(Footage(source, source, path.resolve().name or "frames"))
    return photos, footage


def _footage(source: str, *, alone: bool) -> Footage:
    video = VideoSource(source)
    if video.is_always_live and not alone:
        raise EdgedetError(f"{video} is live and has no end. Give it a command of its own.")
    return Footage(source, str(video), video.short_name, video.path)


def _videos_in(folder: Path) -> list[Path]:
    """Without hidden ones, and without the recordings of earlier runs."""
    return sorted(
        path
        for path in (folder.rglob("[!.]*") if folder.is_dir() else ())
        if path.suffix.lower() in VIDEO_SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.with_name(LOG).exists()
    )
