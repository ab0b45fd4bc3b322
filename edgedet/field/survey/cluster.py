"""Sharing views among the workers of a running Ray cluster."""

from __future__ import annotations

import itertools
import logging
import os
import socket
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any, Generator, Sequence
from urllib.parse import urlsplit

from edgedet.errors import EdgedetError, needs_extra
from edgedet.field.survey.request import Request
from edgedet.field.survey.views import Observer, Outcome, View, try_reading
from edgedet.version import __version__

_RETRIES = 5
_CONNECT_SECONDS = 5
_REMEDY = (
    "Start one with `ray start --head --disable-usage-stats`, and give the HOST:PORT it prints."
)


class Cluster:
    """It only joins: a head node asks cloud metadata services about itself, statistics or not."""

    def __init__(self, bundle: Path, request: Request) -> None:
        address = request.cluster or ""
        host = _check_reachable(address)
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        if host in ("localhost", "127.0.0.1", "::1"):
            # Otherwise Ray swaps loopback for the address that has a route to the internet.
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        with needs_extra("cluster", "--cluster"):
            import ray
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise EdgedetError(
                f"Cannot join the Ray cluster at {address}: {error} "
                "Run this on one of its nodes, with the same versions of Python and Ray."
            ) from error
        self._request, self._bundle = request, ray.put(bundle.read_bytes())

    def observe_all(self, views: Sequence[View]) -> Generator[tuple[View, Outcome], None, None]:
        """In the order of finishing. Ray gives a dead worker's view to another."""
        import ray

        task = ray.remote(num_cpus=1, max_retries=_RETRIES)(_observe)
        waiting = iter(views)
        running: dict[Any, View] = {}
        while True:
            # More than can run, so that an autoscaler sees the demand.
            room = 4 * int(ray.cluster_resources().get("CPU", 0)) + 4 - len(running)
            for view in itertools.islice(waiting, max(room, 0)):
                running[task.remote(self._bundle, self._request, view, __version__)] = view
            if not running:
                return
            (finished,), _ = ray.wait(list(running))
            view = running.pop(finished)
            yield view, self._outcome(finished, view)

    def close(self) -> None:
        import ray

        ray.shutdown()

    def _outcome(self, finished: Any, view: View) -> Outcome:
        import ray

        try:
            node, outcome = ray.get(finished)
        except ray.exceptions.RayError as error:
            cause = str(getattr(error, "cause", error)).strip().splitlines()[-1]
            raise EdgedetError(
                f"The cluster failed on {view.path}: {cause} Check that every node has "
                f"edgedet[cluster] {__version__} and free memory. Run the command again to resume."
            ) from error
        # Skipping it would make the counts depend on which worker drew the view.
        if isinstance(outcome, str) and not isinstance(try_reading(view), str):
            raise EdgedetError(
                f"The worker on {node} cannot read what this machine can. {outcome} "
                "Mount the imagery at the same path on every node."
            )
        return outcome


def _check_reachable(address: str) -> str | None:
    """Returns the host. Ray itself would retry a wrong address for minutes."""
    if address == "auto":
        return None
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("it is not HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise EdgedetError(f"No Ray cluster answers at '{address}' ({error}). {_REMEDY}") from error
    return parts.hostname


def _observe(bundle: bytes, request: Request, view: View, version: str) -> tuple[str, Outcome]:
    if version != __version__:
        raise EdgedetError(f"{socket.gethostname()} has edgedet {__version__}.")
    observer, _ = _workers_observer(bundle, request)
    return socket.gethostname(), observer.observe(view, try_reading(view))


@lru_cache(1)
def _workers_observer(bundle: bytes, request: Request) -> tuple[Observer, object]:
    """With the folder that holds its model, which lasts as long as it is referred to."""
    folder = tempfile.TemporaryDirectory(prefix="edgedet-")
    path = Path(folder.name, "model.edgedet")
    path.write_bytes(bundle)
    return Observer(path, request, threads=1), folder
