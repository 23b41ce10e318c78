import io

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.loopback import encode_video
from support.clips import JOINED, PACKET, clip, frame_starts, joined_at, picture, two_tracks
from uavdet.errors import ImageError
from uavdet.media.mpegts import TransportStream
from uavdet.media.video import read_frames


@pytest.fixture
def read(tmp_path):
    """A clip's frames, and its fault or None."""

    def read(data, name="clip"):
        (tmp_path / name).write_bytes(data)
        frames = []
        try:
            frames.extend(read_frames(tmp_path / name))
        except ImageError as error:
            return frames, str(error)
        return frames, None

    return read


def shown(frame):
    return round(
        (np.argmax(frame.pixels[len(frame.pixels) * 80 // 192, :, 0] > 170) * 320 / frame.picture.width - 10) / 6
    )


@pytest.mark.parametrize("case", JOINED)
def test_every_part_of_a_joined_recording_is_read(read, case):
    frames, fault = read(JOINED[case]())
    assert fault is None
    assert [(frame.index, shown(frame)) for frame in frames] == [(number, number) for number in range(30)]
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(30) / 25)


def test_tags_that_are_not_utf_8_do_no_harm(read):
    data = clip(10, "matroska")
    assert b"Lavf" in data
    frames, fault = read(data.replace(b"Lavf", b"\xb0\xe9\xff\xfe"))
    assert (len(frames), fault) == (10, None)


def test_a_camcorders_longer_packets_are_read(read):
    frames, fault = read(clip(mpegts_m2ts_mode="1"))
    assert (len(frames), fault) == (30, None)


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_the_main_track_is_read_and_the_other_named(read, container):
    frames, fault = read(two_tracks(container))
    assert [shown(frame) for frame in frames] == list(range(10))
    assert "not looked at: track 0 (160 x 96)" in fault


@pytest.mark.parametrize(("name", "container"), [("a.mjpeg", "mjpeg"), ("a.jpg", "mjpeg"), ("a.mjpg", "mpjpeg")])
def test_bare_mjpeg_is_video(read, name, container):
    frames, fault = read(clip(10, container, "mjpeg"), name)
    assert ([shown(frame) for frame in frames], fault) == (list(range(10)), None)


@pytest.mark.parametrize(
    ("container", "codec", "muxer"),
    [
        ("matroska", "libx264", {}),
        ("matroska", "mjpeg", {}),
        ("mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
        ("flv", "libx264", {}),
        ("mjpeg", "mjpeg", {}),
        ("mpegts", "libx264", {}),
        ("mpegts", "libx265", {}),
    ],
)
def test_a_power_cut_gives_the_frames_before_it_and_an_error(read, container, codec, muxer):
    data = clip(30, container, codec, **muxer)
    frames, fault = read(data)
    assert (len(frames), fault) == (30, None)
    frames, fault = read(data[: frame_starts(data)[15] + 100])
    assert [shown(frame) for frame in frames[:15]] == list(range(15))
    assert len(frames) <= 16 and "cut off" in fault


def test_a_second_recording_in_one_mp4_file_is_told(read):
    assert read(encode_video([picture(0)], "mp4") * 2)[1]


def test_time_runs_evenly_in_an_avi_with_b_frames(read):
    frames, _ = read(encode_video([picture(number) for number in range(12)], "avi", b_frames=2))
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(12) / 25)


def test_zeros_in_a_matroska_file_are_told(read):
    data = bytearray(clip(30, "matroska", "mjpeg"))
    start = frame_starts(data)[15]
    data[start - 20 : start + 20] = bytes(40)
    frames, fault = read(data)
    assert len(frames) < 30 and "damaged" in fault


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_clip_that_starts_between_keyframes_says_what_it_lacks(read, codec):
    frames, fault = read(joined_at(clip(codec=codec), 4))
    assert [(frame.index + 4, shown(frame)) for frame in frames] == [(number, number) for number in range(10, 30)]
    assert "of 26 frames, 6 could not be decoded" in fault


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_intra_refresh_gives_pictures_from_the_end_of_the_first_whole_cycle(read, codec):
    frames, fault = read(joined_at(clip(40, codec=codec, refresh=True), 4))
    numbers = [frame.index + 4 for frame in frames]
    assert 15 <= numbers[0] <= 20 and numbers == list(range(numbers[0], 40))
    assert "could not be decoded" in fault
    whole = [frame for frame in frames if not frame.damaged]
    assert all(np.abs(frame.pixels.astype(int) - picture(frame.index + 4)).mean() < 8 for frame in whole)
    assert len(whole) == (len(frames) if codec == "libx264" else 0)  # x265's refresh is not exact


def test_a_lost_packet_marks_the_pictures_up_to_the_next_keyframe(read):
    data = clip()
    start = frame_starts(data)[13] + PACKET
    frames, fault = read(data[:start] + data[start + PACKET :])
    assert [(frame.index, frame.damaged) for frame in frames] == [(number, 13 <= number < 20) for number in range(30)]
    assert "7 had damage concealed" in fault


def test_a_frame_that_is_lost_whole_marks_those_after_it(read):
    data = clip(omit_video_pes_length="0")  # FFmpeg reports nothing here
    starts = frame_starts(data)
    frames, _ = read(data[: starts[13]] + data[starts[14] :])
    assert [frame.damaged for frame in frames[11:20]] == [False, *[True] * 7, False]


def test_hevc_gives_no_grey_picture_after_a_lost_frame(read):
    data = clip(codec="libx265")
    starts = frame_starts(data)
    frames, _ = read(data[: starts[13]] + data[starts[14] :])
    assert [frame.index for frame in frames] == [number for number in range(29) if number != 13]
    assert [frame.index for frame in frames if frame.damaged] == [12, *range(14, 19)]
    assert all(np.median(frame.pixels) < 70 for frame in frames)


def test_pictures_go_on_soon_after_a_keyframe_is_lost(read):
    data = encode_video([picture(number) for number in range(65)], "mpegts", keyframes=30)
    start = frame_starts(data)[30]
    frames, _ = read(data[:start] + data[start + PACKET :])
    marked = {round(25 * frame.time_s): frame.damaged for frame in frames}
    assert all(marked[number] == (number < 60) for number in range(34, 65))
    assert all(np.median(frame.pixels) < 70 for frame in frames)


def test_damage_ends_after_a_cycle_of_intra_refresh(read):
    data = clip(40, refresh=True)
    start = frame_starts(data)[13] + PACKET
    frames, _ = read(data[:start] + data[start + PACKET :])
    assert [frame.index for frame in frames if frame.damaged] == list(range(13, 30))


def test_an_open_gop_keeps_true_numbers(read):
    data = io.BytesIO()
    with av.open(data, "w", format="mpegts") as output:
        settings = "keyint=10:min-keyint=10:scenecut=0:bframes=2:b-adapt=0:open-gop=1"
        stream = output.add_stream(
            "libx264", 25, {"x264-params": settings, "preset": "veryfast"}, width=320, height=192
        )
        for number in range(30):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(picture(number))))
        output.mux(stream.encode())
    frames, fault = read(data.getvalue())
    assert ([shown(frame) for frame in frames], fault) == (list(range(30)), None)
    frames, _ = read(joined_at(data.getvalue(), 4))
    assert [(frame.index + 4, shown(frame)) for frame in frames] == [(number, number) for number in range(10, 30)]


def parts_of(data, piece):
    source = io.BytesIO(data)
    stream = TransportStream(lambda _: source.read(piece))
    parts = [b"".join(iter(lambda: stream.read(4096), b""))]
    while stream.next_part():
        parts.append(b"".join(iter(lambda: stream.read(4096), b"")))
    return parts


@given(st.integers(50, 5000), st.binary(max_size=300).filter(lambda junk: b"G" not in junk))
def test_a_transport_stream_is_split_alike_however_it_is_cut(piece, junk):
    data = JOINED["pid_change"]()
    first, second = parts_of(data, len(data))
    assert parts_of(junk + data, piece) == [first, second]
    assert len(data) <= len(first) + len(second) <= len(data) + 2 * PACKET  # each part starts with the PAT


@given(st.lists(st.tuples(st.integers(0, 8 * PACKET), st.integers(0, 255)), max_size=12))
def test_a_damaged_transport_stream_gives_only_whole_packets(changes):
    data = bytearray(clip(3))
    for at, value in changes:
        data[at] = value
    given_bytes = b"".join(parts_of(bytes(data), 1316))
    assert set(given_bytes[::PACKET]) == {0x47} and len(given_bytes) % PACKET == 0
