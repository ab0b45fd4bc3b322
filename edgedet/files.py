"""Reading and writing files so that a failure names the file and loses nothing."""

from __future__ import annotations

import os
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator

from edgedet.errors import EdgedetError

_WRONG_FIELDS = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise EdgedetError(
            f"{path} is damaged or is not UTF-8 text. Save it again as UTF-8."
        ) from error
    except OSError as error:
        raise unreadable(path, error) from error


def unreadable(path: Path, error: OSError) -> EdgedetError:
    return EdgedetError(
        f"Cannot read {path}: {error.strerror}. Check the path and its permissions."
    )


@contextmanager
def refusing_damage(what: object, remedy: str, *others: type[Exception]) -> Iterator[None]:
    """Around code that takes a stored file's fields on trust."""
    faults: tuple[type[Exception], ...] = (*_WRONG_FIELDS, *others)
    try:
        yield
    except faults as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise EdgedetError(
            f"{what} is empty, damaged or of another kind ({cause}). {remedy}"
        ) from error


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` in one step: a crash or a full disk leaves the earlier file whole."""
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise EdgedetError(
            f"Cannot write {path}: {error.strerror}. Free some space or choose another place."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def check_writable(path: Path) -> None:
    """Before long work whose result would go there."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise EdgedetError(
            f"Cannot write {path}: {folder} is not a writable folder. Choose another place."
        )


def check_format_version(path: Path, found: int, supported: int) -> None:
    if found > supported:
        raise EdgedetError(
            f"{path} is in format version {found}, and this edgedet reads up to {supported}. "
            "Upgrade edgedet."
        )
