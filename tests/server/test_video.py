import random
import threading

import av
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed

from benchmarks.loopback import encode_video, finish, receive, receive_until, vanish, wait_for
from support.patch_server import jpeg, number_of, numbered
from uavdet.client import detect_image, stream_video
from uavdet.errors import ImageError, UavdetError
from uavdet.media.video import read_frames, read_info
from uavdet.options import Options
from uavdet_server.api import video_input

PICTURES = [numbered(number) for number in range(30)]
FORMATS = ["h264", "hevc", "mpegts"]


def results_of(server, kind, data, query="&drop=false"):
    chance = random.Random(0)
    with server.socket(f"/v1/stream?format={kind}{query}") as stream:
        while data:
            cut = chance.choice([1, 7, 188, 500])
            stream.send(data[:cut])
            data = data[cut:]
        return finish(stream)


@pytest.mark.parametrize("b_frames", [0, 2])
@pytest.mark.parametrize("kind", FORMATS)
def test_video_cut_anywhere_is_answered_to_its_last_frame(server, kind, b_frames):
    results, summary = results_of(server, kind, encode_video(PICTURES, kind, b_frames=b_frames))
    assert [(result["frame"], number_of(result)) for result in results] == [(number, number) for number in range(30)]
    assert results[25]["time_s"] == pytest.approx(1)
    assert (summary["frames"], summary["dropped"]) == (30, 0)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_stream_joined_between_keyframes_starts_at_the_next(server, kind, tmp_path):
    (tmp_path / "video").write_bytes(data := encode_video(PICTURES, kind))
    with av.open(tmp_path / "video", format=kind) as container:
        start = [packet.pos for packet in container.demux()][3] + 5
    results, summary = results_of(server, kind, data[start:])
    assert [number_of(result) for result in results] == list(range(10, 30))
    assert results[0]["frame"] == results[0]["dropped"] == summary["dropped"] > 0


@pytest.mark.parametrize("kind", ["h264", "mpegts"])
def test_lost_bytes_are_told_and_concealed_frames_are_marked(server, kind, tmp_path):
    noise = np.random.default_rng(0).integers(0, 60, (30, 192, 320, 1), np.uint8)
    (tmp_path / "video").write_bytes(data := encode_video(list(np.maximum(PICTURES, noise)), kind))
    with av.open(tmp_path / "video", format=kind) as container:
        start = [packet.pos for packet in container.demux()][13] + 188
    messages, summary = results_of(server, kind, data[:start] + data[start + 188 :])
    marked = {message["frame"]: "damaged" in message for message in messages if "detections" in message}
    assert marked == {number: 13 <= number < 20 for number in range(30)}
    assert any("damaged" in message.get("detail", "") for message in messages)
    assert summary["answered"] + summary["dropped"] == 30


@pytest.mark.parametrize("kind", FORMATS)
def test_live_video_is_answered_before_it_ends(server, kind):
    with server.socket(f"/v1/stream?format={kind}") as stream:
        stream.send(encode_video(PICTURES, kind))
        early = receive_until(stream, lambda result: result["frame"] >= 27)
        late, summary = finish(stream)
    assert all(number_of(result) == result["frame"] for result in early + late)
    assert (late[-1]["frame"], summary["answered"] + summary["dropped"]) == (29, 30)


def refusal(server, kind, data):
    with server.socket(f"/v1/stream?format={kind}") as stream:
        stream.send(data)
        stream.send("end")
        detail = receive(stream)["detail"]
        with pytest.raises(ConnectionClosed) as closed:
            receive(stream)
    return detail, closed.value.rcvd.code


@pytest.mark.parametrize("kind", FORMATS)
def test_other_bytes_are_an_error_and_open_nothing(server, kind, tmp_path):
    (tmp_path / "clip.ts").write_bytes(encode_video(PICTURES, "mpegts"))
    for data in (f"ffconcat version 1.0\nfile '{tmp_path}/clip.ts'\n".encode(), jpeg()):
        detail, code = refusal(server, kind, data)
        assert (detail.startswith("no picture"), code) == (True, 1007)
    assert not server.network.shapes


@pytest.mark.parametrize("kind", FORMATS)
def test_oversize_frames_are_refused(serve, kind):
    detail, code = refusal(serve(max_video_mb=1), kind, encode_video(PICTURES[:1], kind))
    assert ("320 x 192" in detail, code) == (True, 1009)


def test_a_client_whose_bytes_bring_no_picture_is_told_while_it_sends(server, monkeypatch):
    monkeypatch.setattr(video_input, "_SILENCE_S", 0)
    with server.socket("/v1/stream?format=h264") as stream:
        stream.send(jpeg())
        assert "is this h264" in receive(stream)["detail"]


def test_bytes_with_no_end_of_a_frame_are_not_gathered_for_ever(server, monkeypatch):
    monkeypatch.setattr(video_input, "MAX_BYTES", 10_000)
    assert refusal(server, "h264", b"\1" * 50_000)[1] == 1009


@pytest.mark.parametrize("drop", ["true", "false"])
def test_a_client_that_vanishes_leaves_no_thread_or_memory(server, drop):
    with server.socket(f"/v1/stream?format=h264&drop={drop}") as stream:
        stream.send(encode_video(PICTURES) * 20)
        receive(stream)
        assert server.metric("video_bytes") > 0
        vanish(stream)
    wait_for(lambda: not {"decode", "demux"} & {thread.name for thread in threading.enumerate()})
    wait_for(lambda: server.metric("video_bytes") == server.metric("decode_bytes") == 0)


@pytest.mark.parametrize(("container", "codec"), [("mp4", "libx264"), ("matroska", "libx265"), ("avi", "mpeg4")])
def test_files_are_read_here_and_through_the_client(server, tmp_path, container, codec):
    path = tmp_path / "flight 12:30 é"
    path.write_bytes(encode_video(PICTURES, container, codec, b_frames=2))
    frames = list(read_frames(path))
    assert [frame.index for frame in frames] == list(range(read_info(path).frames)) == list(range(30))
    assert np.abs(frames[7].pixels.astype(int) - PICTURES[7]).mean() < 4
    results = list(stream_video(server.url, path, Options()))
    assert [number_of(result) for result in results] == list(range(30))
    assert results[25]["time_s"] == frames[25].time_s == pytest.approx(1)


def test_a_video_filmed_on_its_side_is_turned_upright(server, tmp_path):
    data = bytearray(encode_video([np.ascontiguousarray(np.rot90(picture)) for picture in PICTURES[:3]], "mp4"))
    matrix = data.rindex(b"tkhd") + 44
    data[matrix : matrix + 20] = np.array([0, 65536, 0, -65536, 0], ">i4").tobytes()  # a quarter turn clockwise
    (tmp_path / "phone.mp4").write_bytes(data)
    assert np.abs(next(read_frames(tmp_path / "phone.mp4")).pixels.astype(int) - PICTURES[0]).mean() < 4
    assert [number_of(result) for result in stream_video(server.url, tmp_path / "phone.mp4", Options())] == [0, 1, 2]


def test_thermal_video_in_a_narrow_band_is_stretched(tmp_path):
    with av.open(tmp_path / "thermal.mkv", "w") as output:
        stream = output.add_stream("ffv1", 9, width=320, height=192, pix_fmt="gray16le")
        output.mux(stream.encode(av.VideoFrame.from_ndarray(PICTURES[0][..., 0] + np.uint16(7000), "gray16le")))
        output.mux(stream.encode())
    (frame,) = read_frames(tmp_path / "thermal.mkv")
    assert (frame.pixels.min(), frame.pixels.max()) == (0, 255)


@pytest.mark.parametrize("container", ["matroska", "mp4", "h264"])
def test_a_cut_off_file_is_an_error(tmp_path, container):
    data = encode_video(PICTURES, container)
    (tmp_path / "cut").write_bytes(data[: -8 if container == "h264" else len(data) * 2 // 3])
    with pytest.raises(ImageError, match="cut off"):
        list(read_frames(tmp_path / "cut"))


@pytest.mark.parametrize(("content", "words"), [(b"", "empty"), (b"some notes", "not a video")])
def test_a_file_that_is_no_video_is_an_error(tmp_path, content, words):
    (tmp_path / "clip.mp4").write_bytes(content)
    with pytest.raises(ImageError, match=words):
        list(read_frames(tmp_path / "clip.mp4"))


def test_the_client_tells_faults_of_the_file_from_others(serve):
    server = serve(api_key="k3y")
    assert number_of(detect_image(f"127.0.0.1:{server.port}/", jpeg(4), Options(), "k3y")) == 4
    with pytest.raises(ImageError, match="not a JPEG"):
        detect_image(server.url, b"notes", Options(), "k3y")
    with pytest.raises(UavdetError, match="UAVDET_API_KEY"):
        detect_image(server.url, jpeg(), Options())
    with pytest.raises(UavdetError, match="no class 'cat'"):
        detect_image(server.url, jpeg(), Options(classes=("cat",)), "k3y")
