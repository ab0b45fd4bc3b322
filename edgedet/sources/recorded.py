"""Every frame of a recorded video, and an error if some are lost."""

from __future__ import annotations

import logging
import struct
from pathlib import Path
from typing import BinaryIO, Iterator

import cv2
import numpy as np

from edgedet.errors import EdgedetError
from edgedet.sources.feed import USUAL_RATE, Captured, Feed, read_ahead
from edgedet.sources.video import VideoSource, frame_rate

log = logging.getLogger(__name__)

# A failed read is either the end or damage. Only reading on tells which.
_READS_PAST_A_FAULT = 300
# A sound file's stated length can be out by this, as when its audio runs on or it was trimmed.
_EXPLICABLE_SECONDS = 10
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


def recorded_feed(source: VideoSource, capture: cv2.VideoCapture) -> Feed:
    rate, stated = frame_rate(capture), int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
    length = stated if stated > 0 else None
    frames = read_ahead(_frames(source, capture, rate, length))
    return Feed(frames, rate=rate, length=length, may_run_ahead=True)


def _frames(
    source: VideoSource, capture: cv2.VideoCapture, rate: float | None, length: int | None
) -> Iterator[Captured]:
    count, seconds, first_fault = 0, 0.0, None
    try:
        while True:
            pixels, failed_reads = _read_on(capture, _READS_PAST_A_FAULT if source.is_file else 1)
            if pixels is None:
                break
            if failed_reads and first_fault is None:
                first_fault = count
            stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            # Raw streams have no stamps, and older OpenCVs none for the last few frames.
            seconds = stamp if stamp > seconds or not count else seconds + 1 / (rate or USUAL_RATE)
            yield Captured(pixels, count, seconds)
            count += 1
    finally:
        capture.release()
    if not count:
        raise source.no_frames()
    if first_fault is not None:
        raise _lost(source, f"is damaged from frame {first_fault}, and only {count} could be read")
    if source.path and is_cut_short(source.path):
        raise _lost(source, f"is cut short after {count} frames")
    if length and rate and count < length:
        _check_length(source, seconds + 1 / rate, length / rate)


def _read_on(capture: cv2.VideoCapture, attempts: int) -> tuple[np.ndarray | None, int]:
    for failed in range(attempts):
        succeeded, pixels = capture.read()
        if succeeded:
            return pixels, failed
    return None, attempts


def _check_length(source: VideoSource, read: float, stated: float) -> None:
    shortfall = f"ends after {read:.1f} s of the {stated:.1f} s that it declares"
    # A download has no file whose structure could be checked instead.
    explicable = 1 if source.is_url else _EXPLICABLE_SECONDS
    if stated - read > explicable:
        raise _lost(source, shortfall)
    if stated - read > 0.5:
        log.warning("%s %s.", source, shortfall)


def _lost(source: VideoSource, fault: str) -> EdgedetError:
    return EdgedetError(f"{source} {fault}, so its results are incomplete. Copy it again.")


def is_cut_short(path: Path) -> bool:
    """Whether an MP4, AVI or Matroska file ends before its own structure says that it does."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(128)
        if head.startswith(_MATROSKA):
            return _segment_end(head) > size
        if head.startswith(b"RIFF"):
            return _chunks_end(file, size, is_riff=True) > size
        return head[4:8] == b"ftyp" and _chunks_end(file, size, is_riff=False) > size


def _segment_end(head: bytes) -> int:
    """0 if it is left open, as in a live recording."""
    start = head.find(_SEGMENT) + len(_SEGMENT)
    if not len(_SEGMENT) < start < len(head):
        return 0
    width = 9 - head[start].bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(head[start : start + width], "big") & unknown
    return 0 if length == unknown else start + width + length


def _chunks_end(file: BinaryIO, size: int, *, is_riff: bool) -> int:
    """Where the last top-level chunk claims to end. Makers append data that is not a chunk."""
    end = 0
    while end + 16 <= size:
        file.seek(end)
        header = file.read(16)
        if is_riff:
            name, length = struct.unpack_from("<4sI", header)
            length = length + 8 if name == b"RIFF" and length < 2**32 - 1 else 0
        else:
            length, name, long_length = struct.unpack(">I4sQ", header)
            length = (long_length if length == 1 else length) if name.isalnum() else 0
        if length < 8:
            break
        end += length
    return end
