import os

from kernelfarm_runtime.backend import Binary
from kernelfarm_runtime.binary_cache import BinaryCache

BINARY = Binary(b"\0code\0" * 100, "32 registers")


def test_a_binary_comes_back_in_its_own_environment_only(tmp_path):
    BinaryCache(tmp_path, "one").put("hash", BINARY)
    assert BinaryCache(tmp_path, "one").get("hash") == BINARY
    assert BinaryCache(tmp_path, "other").get("hash") is None


def test_a_damaged_file_is_a_miss(tmp_path):
    cache = BinaryCache(tmp_path, "one")
    cache.put("hash", BINARY)
    os.truncate(next(tmp_path.rglob("hash")), 200)
    assert cache.get("hash") is None


def test_pruning_keeps_what_was_used_last(tmp_path):
    cache = BinaryCache(tmp_path, "one")
    for age, name in enumerate(["used", "unused"]):
        cache.put(name, BINARY)
        os.utime(next(tmp_path.rglob(name)), (age, age))
    cache.get("used")
    cache.prune(most_bytes=1000)
    assert (cache.get("used"), cache.get("unused")) == (BINARY, None)
