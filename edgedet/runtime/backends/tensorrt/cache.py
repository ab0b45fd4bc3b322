"""Engines and the plugin's library, kept between runs and shared between processes."""

from __future__ import annotations

import hashlib
import logging
import os
import re
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Iterator

from filelock import FileLock, Timeout

from edgedet.errors import EdgedetError
from edgedet.files import write_atomically

log = logging.getLogger(__name__)

_DIGEST_BYTES = 32


def cache_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("EDGEDET_CACHE") or base / "edgedet").absolute()


class Entry:
    """One file, named for the machine that it fits, in a folder named for what it is made from."""

    def __init__(self, kind: str, made_from: bytes, machine: str) -> None:
        folder = cache_folder() / kind / hashlib.sha256(made_from).hexdigest()[:20]
        self.path = folder / (re.sub(r"[^\w.]+", "-", machine) + f".{kind}")
        self._failure = self.path.with_suffix(".failed")

    def read(self) -> bytes | None:
        try:
            content = self.path.read_bytes()
        except OSError:
            return None
        body, digest = content[:-_DIGEST_BYTES], content[-_DIGEST_BYTES:]
        return body if body and hashlib.sha256(body).digest() == digest else None

    def why_missing(self) -> str:
        if self.path.exists():
            return "the cached one is damaged or cut short"
        others = sorted(path.stem for path in self.path.parent.glob(f"*{self.path.suffix}"))
        return f"the cached one is for {others[-1]}" if others else "none is cached"

    def write(self, body: bytes) -> None:
        """The checksum goes last, where a loader of shared libraries never looks."""
        write_atomically(self.path, body + hashlib.sha256(body).digest())
        with suppress(OSError):
            self._failure.unlink()

    def failure(self) -> str | None:
        """Why the last attempt to make this failed, if it was noted."""
        with suppress(OSError):
            return self._failure.read_text(encoding="utf-8", errors="replace")
        return None

    def note_failure(self, reason: str) -> None:
        with suppress(EdgedetError):
            write_atomically(self._failure, reason.encode())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One process builds and the others wait. The lock dies with its holder."""
        with ExitStack() as held:
            with suppress(OSError):  # a read-only cache has no writer to wait for
                self.path.parent.mkdir(parents=True, exist_ok=True)
                lock = FileLock(self.path.with_suffix(".lock"))
                try:
                    held.enter_context(lock.acquire(timeout=0))
                except Timeout:
                    log.warning("Waiting for another process to build %s.", self.path)
                    held.enter_context(lock.acquire())
            yield
