"""JPEG frames in a Matroska file (RFC 9559) that plays wherever it is cut.

OpenCV's writer buffers out of our reach, and keeps a fixed rate, so dropped frames would bend time.
"""

from __future__ import annotations

import struct
from pathlib import Path

from edgedet.predict.durable import DurableFile

_IDS = {
    "EBML": "1a45dfa3",
    "DocType": "4282",
    "DocTypeVersion": "4287",
    "DocTypeReadVersion": "4285",
    "Segment": "18538067",
    "Info": "1549a966",
    "TimestampScale": "2ad7b1",
    "MuxingApp": "4d80",
    "WritingApp": "5741",
    "Duration": "4489",
    "Tracks": "1654ae6b",
    "TrackEntry": "ae",
    "TrackNumber": "d7",
    "TrackUID": "73c5",
    "TrackType": "83",
    "CodecID": "86",
    "DefaultDuration": "23e383",
    "Video": "e0",
    "PixelWidth": "b0",
    "PixelHeight": "ba",
    "Cluster": "1f43b675",
    "Timestamp": "e7",
    "SimpleBlock": "a3",
}
_UNKNOWN_SIZE = b"\x01" + b"\xff" * 7
_NANOSECONDS_A_TICK = 1_000_000
_VIDEO_TRACK_TYPE = 1
# Track 1, at its cluster's time, a key frame.
_BLOCK_HEADER = b"\x81\x00\x00\x80"


class MatroskaWriter:
    def __init__(self, path: Path, size: tuple[int, int], rate: float) -> None:
        self._frame_ticks, self._last_tick = 1000 / rate, -1
        info = _elements(
            TimestampScale=_NANOSECONDS_A_TICK,
            MuxingApp=b"edgedet",
            WritingApp=b"edgedet",
            Duration=struct.pack(">d", self._frame_ticks),
        )
        track = _elements(
            TrackNumber=1,
            TrackUID=1,
            TrackType=_VIDEO_TRACK_TYPE,
            CodecID=b"V_MJPEG",
            DefaultDuration=round(1e9 / rate),
            Video=_elements(PixelWidth=size[0], PixelHeight=size[1]),
        )
        kind = _elements(DocType=b"matroska", DocTypeVersion=2, DocTypeReadVersion=2)
        head = _elements(EBML=kind) + bytes.fromhex(_IDS["Segment"]) + _UNKNOWN_SIZE
        head += _elements(Info=info)
        self._duration_at = len(head) - struct.calcsize(">d")
        self._file = DurableFile(path)
        self._file.append(head + _elements(Tracks=_elements(TrackEntry=track)))

    def add(self, jpeg: bytes, seconds: float) -> None:
        tick = self._last_tick = max(round(1000 * seconds), self._last_tick + 1)
        cluster = _elements(Timestamp=tick, SimpleBlock=_BLOCK_HEADER + jpeg)
        self._file.append(_elements(Cluster=cluster))
        # Players need it to seek, and there may be no chance to write it at the end.
        self._file.overwrite(self._duration_at, struct.pack(">d", tick + self._frame_ticks))

    def close(self) -> None:
        self._file.close()


def _elements(**children: bytes | int) -> bytes:
    parts = []
    for name, value in children.items():
        content = value.to_bytes(8, "big") if isinstance(value, int) else value
        parts += [bytes.fromhex(_IDS[name]), b"\x01", len(content).to_bytes(7, "big"), content]
    return b"".join(parts)
