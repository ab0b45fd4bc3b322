"""Keeping the passwords and tokens in a source's address out of logs and outputs."""

from __future__ import annotations

import os
import re

import cv2

_HIDDEN = "***"
_SETTING = re.compile(
    r"""((?:pw|pwd|pass|passwd|password|passphrase|secret|token|key)\s*=\s*)("[^"]*"|'[^']*'|\S+)""",
    re.IGNORECASE,
)
_QUERY = re.compile(r"(\?)\S+")
# Up to the last @, since a password that is typed as it is may hold any character. The scheme is
# optional because an address with a slip in it is quoted in the error.
_LOGIN = re.compile(r"(^\w+:/+|^(?=[^/]*:)).*(?=@)", re.DOTALL)
_LOGIN_IN_PIPELINE = re.compile(r"(://)(?:(?! ! ).)*(?=@)", re.DOTALL)
_FFMPEG_QUIET, _OPENCV_SILENT = "-8", 0


def without_passwords(address: str) -> str:
    login = _LOGIN_IN_PIPELINE if " ! " in address else _LOGIN
    for secret in (login, _QUERY, _SETTING):
        address = secret.sub(rf"\g<1>{_HIDDEN}", address)
    return address


def silence_native_logs() -> None:
    """OpenCV and FFmpeg quote addresses on standard error. This holds for the whole process."""
    os.environ["OPENCV_FFMPEG_LOGLEVEL"] = _FFMPEG_QUIET
    getattr(cv2.utils, "logging", cv2).setLogLevel(_OPENCV_SILENT)
