import os
import pwd

import pytest

from support.damage import erased_pages
from uavdet import Detector
from uavdet.artifacts import cache as cache_module
from uavdet.artifacts.cache import CacheFile
from uavdet.artifacts.parity import made_up_frame
from uavdet.geometry import Size

DATA = bytes(range(256)) * 40


def test_a_damaged_cut_or_swapped_file_reads_as_missing():
    entry, other = CacheFile("cpu", "a"), CacheFile("cpu", "b")
    entry.save(DATA)
    assert entry.load() == DATA
    whole = entry.path.read_bytes()
    assert [entry.load() for _ in erased_pages(entry.path)] == [b""] * 6
    for file, contents in [(entry, whole[:-1]), (entry, b""), (entry, DATA), (other, whole)]:
        file.path.write_bytes(contents)
        assert file.load() == b""


def test_the_least_recently_used_files_make_room_and_no_others(cache, monkeypatch):
    monkeypatch.setitem(cache_module.LIMITS_MB, "cpu", 1)
    engine, entries = CacheFile("engines", 0), [CacheFile("cpu", number) for number in range(4)]
    for age, entry in enumerate([engine, *entries[:3]]):
        entry.save(bytes(300_000))
        os.utime(entry.path, (age, age))
    users, partial = cache / "cpu/notes.txt", cache / f"cpu/.{'0' * 32}.partial"
    for path in users, partial:
        path.write_bytes(bytes(2**20))
        os.utime(path, (0, 0))
    entries[0].load()
    entries[3].save(bytes(300_000))
    assert [bool(entry.load()) for entry in [engine, *entries]] == [True, True, False, True, True]
    assert users.exists() and not partial.exists()


@pytest.fixture(params=["unknown", "unwritable"])
def no_home(request, tiny, monkeypatch):
    for name in ("UAVDET_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    if request.param == "unknown":
        monkeypatch.setattr(pwd, "getpwuid", lambda uid: {}[uid])
    else:
        monkeypatch.setenv("HOME", str(tiny))


def test_the_cpu_needs_no_home_folder(no_home, no_gpu, tiny):
    assert len(Detector(tiny)(made_up_frame(Size(160, 90), 0))) > 0


def test_an_engine_that_cannot_be_kept_still_serves_and_the_setting_is_named(no_home, jetson, tiny, capsys):
    with Detector(tiny, size=(64, 64), backend="tensorrt") as detector:
        assert len(detector(made_up_frame(Size(160, 90), 0))) > 0
    assert "Set UAVDET_CACHE_DIR" in capsys.readouterr().err
