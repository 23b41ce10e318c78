import io
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from support.clips import clip, picture
from uavdet.errors import OptionError
from uavdet.media import backlog, links
from uavdet.media.decoder import Decoder
from uavdet.media.demux import LIVE_OPTIONS, demux_bytes, open_container
from uavdet.media.health import PictureHealth
from uavdet.media.source_spec import SourceSpec


def coded_frames(data):
    return demux_bytes(io.BytesIO(data).read, "mpegts", LIVE_OPTIONS)


def numbers_after_a_wait(data):
    """The decoder starts only when everything has come."""
    with backlog.Backlog(coded_frames(data), Decoder()) as queue:
        queue._thread.join()
        return [frame.index for frames in queue for frame in frames]


def test_a_decoder_that_is_behind_skips_to_the_newest_keyframe(monkeypatch):
    monkeypatch.setattr(backlog, "MAX_LAG_S", -1)
    assert numbers_after_a_wait(clip(25)) == list(range(20, 25))


def test_a_full_backlog_drops_its_oldest_and_reads_on(monkeypatch):
    monkeypatch.setattr(backlog, "_MAX_BYTES", len(clip(40)) // 2)
    numbers = numbers_after_a_wait(clip(40))
    assert numbers[0] >= 20 and numbers[-1] == 39


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_intra_refresh_is_not_starved_when_frames_come_twice_as_fast(monkeypatch, codec):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(backlog, "time", SimpleNamespace(monotonic=lambda: clock.now))
    coming = list(coded_frames(clip(120, codec=codec, refresh=True)))
    queue, lags = backlog.Backlog([], Decoder()), []
    steps = iter(queue)
    for number in range(0, len(coming), 2):
        with queue._changed:
            for coded in coming[number : number + 2]:
                queue._add(backlog.Arrival(coded, clock.now, coded.is_entry))
        clock.now += 2 / 25
        lags += [number - frame.index for frame in next(steps) if number > 40]
    assert len(lags) >= 8 and max(lags) <= 30


def test_a_frame_is_stamped_when_its_bytes_came_not_when_ffmpeg_gave_it(monkeypatch):
    source = io.BytesIO(clip())
    monkeypatch.setattr("uavdet.media.mpegts.time", SimpleNamespace(monotonic=source.tell))
    frames = [
        (coded.arrived, source.tell()) for coded in demux_bytes(lambda _: source.read(188), "mpegts", LIVE_OPTIONS)
    ]
    assert all(arrived < given for arrived, given in frames[:-1])
    assert len({arrived for arrived, _ in frames}) == 30


def test_hevc_that_marks_no_cycle_starts_anywhere_but_gives_no_grey_picture():
    def joined(data):
        first, *rest = coded_frames(data)
        decoder = Decoder()
        list(decoder.decode(first))  # for its headers, which a relay sends apart
        decoder.skip(2)
        return [frame for coded in rest[2:] for frame in decoder.decode(coded._replace(unmarked=True))]

    refreshed = joined(clip(40, codec="libx265", refresh=True))
    assert len(refreshed) > 15 and all(frame.damaged for frame in refreshed)
    assert [frame.index for frame in joined(clip(codec="libx265"))] == list(range(10, 30))


def test_a_camera_is_opened_without_blocking_and_given_up_when_its_driver_stays_silent(monkeypatch):
    """With a stand-in for the device."""

    class Silent:
        def __init__(self, _, options, **__):
            self._real = open_container(io.BytesIO(clip()), options)
            self.streams = self._real.streams
            assert self._real.flags & 4

        def demux(self, _):
            raise BlockingIOError

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self._real.close()

    monkeypatch.setattr(links, "open_container", Silent)
    with pytest.raises(TimeoutError):
        list(links.Link(SourceSpec.parse("cam=v4l2://stand-in"), 0.05, 1, threading.Event()))


def conditions(make, damaged=()):
    health = PictureHealth()
    frames = (SimpleNamespace(pixels=make(number), damaged=number in damaged) for number in range(12))
    return [health.judge(frame, number / 2) for number, frame in enumerate(frames)]


def noisy(pixels, seed):
    return pixels + np.random.default_rng(seed).integers(0, 5, pixels.shape, np.uint8)


def test_black_and_frozen_pictures_are_named_through_noise():
    black = np.zeros((192, 320, 3), np.uint8)
    assert conditions(lambda number: noisy(black, number)) == ["ok"] * 2 + ["blank"] * 10
    assert conditions(lambda number: noisy(picture(0), number)) == ["ok"] * 8 + ["frozen"] * 4


def test_one_small_light_that_moves_in_the_night_is_healthy():
    def night(number):
        pixels = np.zeros((720, 1280, 3), np.uint8)
        pixels[100:104, 100 + 2 * number : 104 + 2 * number] = 200
        return pixels

    assert set(conditions(night)) == {"ok"}


def test_a_loss_is_shown_for_three_seconds():
    assert conditions(picture, damaged=[1]) == ["ok"] + ["damaged"] * 6 + ["ok"] * 5


@pytest.mark.parametrize(
    ("url", "listens"),
    [
        ("rtmp://0.0.0.0:1935/live/a", True),
        ("rtmp://127.0.0.1/live/a?listen", True),
        ("rtmp://127.0.0.1/live/a", False),
    ],
)
def test_rtmp_listens_only_when_asked(url, listens):
    spec = SourceSpec.parse(f"cam={url}")
    assert (spec.listens, spec.location) == (listens, url.removesuffix("?listen"))


def test_srt_is_refused_with_the_way_to_bring_it_in():
    with pytest.raises(OptionError, match="MediaMTX"):
        SourceSpec.parse("cam=srt://127.0.0.1:8890")
