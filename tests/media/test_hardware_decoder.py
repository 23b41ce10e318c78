from types import SimpleNamespace

import pytest

from uavdet.media import demux


@pytest.mark.parametrize(("version", "used"), [(17, False), (18, True)])
def test_hardware_is_used_only_where_pyav_keeps_a_frames_properties(monkeypatch, version, used):
    monkeypatch.setattr(demux, "_PYAV", version)
    monkeypatch.setattr(demux, "hwdevices_available", lambda: ["cuda"])
    monkeypatch.setattr(demux, "HWAccel", str)
    monkeypatch.setattr(demux.av, "CodecContext", SimpleNamespace(create=lambda *_: SimpleNamespace(is_hwaccel=True)))
    assert (demux.hardware_decoder.__wrapped__() == "cuda") == used
