import hashlib
import os

import pytest

from kernelfarm_shared.protocol import DataUnavailable
from kernelfarm_worker.host.data_cache import DataCache


class Server:
    def __init__(self, *contents):
        self.files = {hashlib.sha256(each).hexdigest(): each for each in contents}
        self.fetches = 0

    def fetch_data(self, sha256, into):
        self.fetches += 1
        into.write(self.files[sha256])


def test_a_file_is_fetched_once_unless_it_is_damaged(tmp_path):
    server = Server(b"array")
    for _ in range(2):
        [path] = DataCache(tmp_path, server).paths(server.files).values()
    assert (path.read_bytes(), server.fetches) == (b"array", 1)
    path.write_bytes(b"arr")
    DataCache(tmp_path, server).paths(server.files)
    assert (path.read_bytes(), server.fetches) == (b"array", 2)


def test_other_content_than_was_asked_for_is_not_kept(tmp_path):
    server = Server()
    server.files["0" * 64] = b"array"
    with pytest.raises(DataUnavailable, match="arrived with the SHA-256"):
        DataCache(tmp_path, server).paths(server.files)
    assert list(tmp_path.glob("*/*")) == []


def test_past_the_limit_the_oldest_go_unless_they_are_in_use(tmp_path):
    server = Server(b"old", b"two", b"new")
    cache, (old, *recent) = DataCache(tmp_path, server, most_bytes=3), server.files
    os.utime(cache.paths([old])[old], (0, 0))
    cache.paths(recent)
    assert {each.name for each in tmp_path.glob("*/*")} == set(recent)
