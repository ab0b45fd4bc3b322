"""The errors that a user can put right."""

from __future__ import annotations

import difflib
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Collection, Iterable, Iterator


class EdgedetError(Exception):
    """A fault in the input or the set-up. The message gives the cause and the remedy."""


def choices_hint(given: str, known: Iterable[str]) -> str:
    """Say which of `known` was probably meant, or else list them."""
    names = list(known)
    close = difflib.get_close_matches(given, names, n=1, cutoff=0.75)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(names)}."


def check_choice(what: str, given: object, known: Collection[str]) -> None:
    if not isinstance(given, str) or given not in known:
        raise EdgedetError(f"There is no {what} '{given}'. {choices_hint(str(given), known)}")


def is_installed(module: str) -> bool:
    try:
        return bool(sys.modules.get(module) or find_spec(module))
    except ModuleNotFoundError:  # of its parent
        return False


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise EdgedetError(
            f"{purpose} needs '{error.name}', which is not installed. "
            f'In an edgedet checkout, run: pip install ".[{extra}]"'
        ) from error
