"""Progress on standard error: a live bar in a terminal, a line now and then in a log."""

from __future__ import annotations

import logging
import sys
import time
from contextlib import contextmanager
from typing import Callable, Iterator

log = logging.getLogger(__name__)

_LOG_EVERY_SECONDS = 30


@contextmanager
def progress(title: str) -> Iterator[Callable[[float, str], None]]:
    """Yields a function to call with the share done and a few words of detail."""
    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(title, total=1)
            yield lambda done, detail: bar.update(
                task, completed=done, description=f"{title} {detail}"
            )
        return

    logged = time.monotonic()

    def report(done: float, detail: str) -> None:
        nonlocal logged
        if time.monotonic() - logged >= _LOG_EVERY_SECONDS:
            logged = time.monotonic()
            log.info("%s %.0f%% %s", title, 100 * min(done, 1), detail)

    yield report
