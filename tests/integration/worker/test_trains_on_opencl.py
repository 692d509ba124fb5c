import time

import numpy as np
import pytest

from kernelfarm_runtime.backend import upload
from kernelfarm_runtime.backends import Backends
from kernelfarm_worker.timing import rotation
from kernelfarm_worker.timing.stopwatch import LONGEST_TRAIN


@pytest.fixture(scope="module")
def backend(cpu):
    return Backends(cpu.listing).opencl


def test_no_product_of_a_train_starts_before_the_host_has_queued_the_last(backend, monkeypatch):
    monkeypatch.setattr("kernelfarm_runtime.opencl.trains._LONGEST_HOLD_SECONDS", 60)
    events, started_early = [], []

    def slowly(place):
        events.append(backend.mark())
        backend.queue.flush()
        time.sleep(0.05)
        started_early.append(events[0].command_execution_status == 0)
        return events[-1:]

    [time_ns] = backend.queue_lap([backend.train(slowly, 3)], None)()
    assert started_early == [False] * 3
    assert time_ns == events[-1].profile.end - events[0].profile.start


def test_a_routine_that_waits_for_the_queue_ends_and_is_not_held_again(backend):
    def waiting(place):
        first = backend.mark()
        backend.finish()
        return [first, backend.mark()]

    train = backend.train(waiting, 1)
    assert len(backend.queue_lap([train, train], None)()) == 2
    assert not train.is_held


@pytest.mark.parametrize(("cache_bytes", "copies"), [(3000, 1), (12 * 5000, 12), (1 << 30, LONGEST_TRAIN)])
def test_cold_operands_rotate_through_more_than_the_cache(backend, monkeypatch, cache_bytes, copies):
    monkeypatch.setattr(rotation, "evicting_bytes", lambda listing: cache_bytes)
    values = np.arange(1250, dtype=np.float32)
    wanted = rotation.copies_to_stay_cold(backend.listing, values.nbytes)
    rotating = rotation.Rotation(backend, {"a": upload(backend, values)}, wanted)
    rotating.refresh("a")
    assert (len(rotating.copies), rotating.longest_train) == (copies, LONGEST_TRAIN)
    assert len({backend.address(each["a"]) for each in rotating.copies}) == copies
    for each in rotating.copies:
        backend.read(each["a"], seen := np.empty_like(values))
        np.testing.assert_array_equal(seen, values)


def test_a_cold_train_ends_with_its_last_copy_where_memory_allows_too_few(backend, monkeypatch):
    monkeypatch.setattr(rotation, "_MEMORY_SHARE", 3.5 * 4096 / backend.listing.memory_bytes)
    rotating = rotation.Rotation(backend, {"a": backend.allocate(4096)}, 100)
    assert len(rotating.copies) == rotating.longest_train == 4
