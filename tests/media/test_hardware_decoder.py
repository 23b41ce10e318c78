from types import SimpleNamespace

import pytest

from uavdet.media import decoder


@pytest.mark.parametrize(("version", "used"), [("17.1.0", False), ("18.0.0", True)])
def test_hardware_is_used_only_where_pyav_keeps_a_frames_properties(monkeypatch, version, used):
    monkeypatch.setattr(decoder.av, "__version__", version)
    monkeypatch.setattr(decoder, "hwdevices_available", lambda: ["cuda"])
    monkeypatch.setattr(decoder, "HWAccel", str)
    monkeypatch.setattr(decoder.av, "CodecContext", SimpleNamespace(create=lambda *_: SimpleNamespace(is_hwaccel=True)))
    assert (decoder.hardware_decoder.__wrapped__() == "cuda") == used
