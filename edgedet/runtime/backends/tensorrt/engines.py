"""Getting a bundle an engine that passes its self-test: from the cache, or by building one."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from edgedet import jetson
from edgedet.bundle import GRAPH, PLUGIN_GRAPH, Bundle
from edgedet.errors import EdgedetError
from edgedet.runtime.backends.tensorrt import plugin
from edgedet.runtime.backends.tensorrt.builder import build_plan
from edgedet.runtime.backends.tensorrt.cache import Entry
from edgedet.runtime.backends.tensorrt.cuda import open_cuda
from edgedet.runtime.backends.tensorrt.execution import Context, Engine
from edgedet.runtime.backends.tensorrt.library import import_tensorrt
from edgedet.runtime.selftest import run_self_test

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProvenEngine:
    contexts: list[Context]
    close: Callable[[], None]
    cached: Entry
    plan: bytes
    plugin_library: Path | None = None


def open_engine(
    bundle: Bundle, device: str, *, retry: bool = False, cuda_library: str | None = None
) -> ProvenEngine:
    """A plugin engine that failed once is skipped, since building takes minutes, unless `retry`."""
    maker = _EngineMaker(bundle, device, cuda_library)
    if PLUGIN_GRAPH in bundle.members:
        try:
            return maker.with_plugin(retry)
        except EdgedetError as reason:
            log.warning(
                "Running the slower standard graph on the GPU, without the plugin: %s",
                f"{reason}".rstrip(".") + ".",
            )
    return maker.standard()


class _EngineMaker:
    def __init__(self, bundle: Bundle, device: str, cuda_library: str | None) -> None:
        self._dla_core = int(device[-1]) if device.startswith("dla") else None
        if self._dla_core is not None and bundle.precision != "fp16":
            raise EdgedetError(
                f"A DLA cannot run this {bundle.precision.upper()} bundle. "
                'Export with --precision fp16, or use device="cuda".'
            )
        self._bundle, self._device = bundle, device
        self._trt = import_tensorrt()
        self._cuda = open_cuda(cuda_library)
        board = jetson.find_board()
        if board and not board.jetpack:
            log.warning("%s is untested with edgedet; going on.", board.release_name)

    def standard(self) -> ProvenEngine:
        graph = self._bundle.members[GRAPH]
        return self._obtain(graph, self._entry(graph))

    def with_plugin(self, retry: bool) -> ProvenEngine:
        graph = self._bundle.members[PLUGIN_GRAPH]
        library = plugin.load_plugin(self._trt, self._cuda.capability)
        entry = self._entry(graph + plugin.source_bytes())
        failure = entry.failure()
        if failure and not retry:
            raise EdgedetError(f"{failure} `edgedet doctor BUNDLE` tries again.")
        try:
            return self._obtain(graph, entry, library)
        except EdgedetError as reason:
            entry.note_failure(str(reason))
            raise

    def _entry(self, made_from: bytes) -> Entry:
        # Orin modules share a name and a capability, but not their number of cores.
        board = jetson.find_board()
        gpu = f"{board.model if board else self._cuda.gpu_name} sm_{self._cuda.capability}"
        machine = f"TensorRT {self._trt.__version__} on {gpu}"
        return Entry("engine", made_from + self._device.encode(), machine)

    def _obtain(self, graph: bytes, entry: Entry, library: Path | None = None) -> ProvenEngine:
        with entry.locked():
            plan, why = entry.read(), entry.why_missing()
            if plan:
                try:
                    return self._load(plan, entry, library)
                except EdgedetError as fault:
                    why = f"the cached one is unfit: {str(fault).split('. ')[0].rstrip('.')}"
            log.warning("Building a TensorRT engine, which takes minutes, because %s.", why)
            plan = build_plan(self._trt, self._cuda, graph, self._bundle.precision, self._dla_core)
            engine = self._load(plan, entry, library)
            try:
                entry.write(plan)
            except EdgedetError as error:
                log.warning("The next start must build again. %s EDGEDET_CACHE sets it.", error)
            return engine

    def _load(self, plan: bytes, entry: Entry, library: Path | None) -> ProvenEngine:
        engine = Engine(self._trt, self._cuda, plan, self._bundle.settings.strides, self._dla_core)
        try:
            for context in engine.contexts:
                run_self_test(context, self._bundle)
        except BaseException:
            engine.close()
            raise
        return ProvenEngine(engine.contexts, engine.close, entry, plan, library)
