"""Times products as applications run them: back to back, in a CUDA graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kernelfarm_runtime.backend import Commands
from kernelfarm_runtime.cuda import driver as cuda
from kernelfarm_runtime.cuda.handles import Owned

_NON_BLOCKING = 1
# The host takes some 10 µs to start a graph on an idle card. Beside a train this long, that does not count.
_LONG_TRAIN_NS = 2_000_000
# An H200 needs 15.
_MANY_STREAMS = 24
IDLE_KERNEL = b".version 7.8\n.target sm_52\n.address_size 64\n.visible .entry idle() { ret; }\0"


@dataclass
class GraphTrain:
    graph: Owned
    # It keeps alive the memory and the modules that the graph names.
    queue_product: Callable[[int], Commands]
    is_short: bool
    has_run: bool = False


class GraphTimer:
    def __init__(self, card: str | int, stream: Any) -> None:
        self._card, self._stream = card, stream
        self._events: list[Any] = []
        self.capturing: Any = None

    def capture(self, queue_product: Callable[[int], Commands], products: int) -> GraphTrain:
        with cuda.context_on(self._card):
            relaxed = cuda.bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            cuda.call("cuStreamBeginCapture", self._capture_stream, relaxed)
            self.capturing = self._capture_stream
            try:
                for place in range(products):
                    queue_product(place)
            finally:
                self.capturing = None
                status, captured = cuda.function("cuStreamEndCapture")(self._capture_stream)
            if status:
                raise cuda.failure("cuStreamEndCapture", status)
            template = Owned(self._card, captured, "cuGraphDestroy")
            graph = Owned(self._card, cuda.call("cuGraphInstantiate", template.handle, 0), "cuGraphExecDestroy")
            cuda.call("cuGraphUpload", graph.handle, self._stream)
        return GraphTrain(graph, queue_product, is_short=products > 1)

    def queue_lap(
        self, trains: Sequence[GraphTrain], before_each: Callable[[int], object] | None
    ) -> Callable[[], list[int]]:
        with cuda.context_on(self._card):
            self._events += [cuda.call("cuEventCreate", 0) for _ in range(2 * len(trains) - len(self._events))]
            spans = [self._events[2 * place : 2 * place + 2] for place in range(len(trains))]

            def run_untimed(position: int) -> None:
                if before_each:
                    before_each(position)
                cuda.call("cuGraphLaunch", trains[position].graph.handle, self._stream)

            if any(train.is_short for train in trains):
                for position, train in enumerate(trains):
                    if train.is_short and not train.has_run:
                        run_untimed(position)
                        train.has_run = True
                self._slow_launches_down()
            if trains[0].is_short:
                # This keeps the card busy while the host gets ahead of it.
                run_untimed(0)
            for position, (train, (start, end)) in enumerate(zip(trains, spans, strict=True)):
                if before_each:
                    before_each(position)
                cuda.call("cuEventRecord", start, self._stream)
                cuda.call("cuGraphLaunch", train.graph.handle, self._stream)
                cuda.call("cuEventRecord", end, self._stream)

        def times_ns() -> list[int]:
            with cuda.context_on(self._card):
                cuda.call("cuStreamSynchronize", self._stream)
                times = [round(1e6 * cuda.call("cuEventElapsedTime", *span)) for span in spans]
            for train, time_ns in zip(trains, times, strict=True):
                train.is_short, train.has_run = time_ns < _LONG_TRAIN_NS, True
            return times

        return times_ns

    @cached_property
    def _capture_stream(self) -> Any:
        # Python may free memory on the back end's own stream at any moment, and a graph must not capture that.
        return cuda.call("cuStreamCreate", _NON_BLOCKING)

    @cached_property
    def _idle_launches(self) -> list[tuple[Any, ...]]:
        idle = cuda.call("cuModuleGetFunction", cuda.call("cuModuleLoadData", IDLE_KERNEL), b"idle")
        streams = [cuda.call("cuStreamCreate", _NON_BLOCKING) for _ in range(_MANY_STREAMS)]
        return [(idle, 1, 1, 1, 1, 1, 1, 0, stream, 0, 0) for stream in streams]

    def _slow_launches_down(self) -> None:
        """Brings the context into the state that an application's is in.

        Once kernels have run on many streams, or PyTorch has called cuBLAS, each launch in a graph takes longer: on an
        H200 by 0.18 µs, and by 0.36 µs if the cache is cold. A graph's first run can end that state, and so does a
        process that opens or closes the card. So it is renewed for each lap.
        """
        cuda.call("cuStreamSynchronize", self._stream)
        for arguments in self._idle_launches:
            cuda.call("cuLaunchKernel", *arguments)
        cuda.call("cuCtxSynchronize")
