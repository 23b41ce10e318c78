import os
import resource
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from support.clips import JOINED, clip, number_in, two_tracks
from support.scenes import encode, scene
from uavdet import Detector
from uavdet.draw import colour_of
from uavdet.media.images import read_image
from uavdet.media.video import read_frames
from uavdet.media.writers import video_writer

BOXES = [[200, 100, 260, 160], [400, 200, 480, 260]]
PICTURE = encode(scene(640, 320, BOXES), "PNG")
COMMAND = [sys.executable, "-m", "uavdet", "detect"]


def put(name, data=PICTURE):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


def moving_patch(name, frames=12, size=(640, 320)):
    with video_writer(Path(name), 10) as writer:
        for index in range(frames):
            writer.write(scene(*size, [[100 + 20 * index, 100, 160 + 20 * index, 160]]), index / 10)
    return Path(name)


@pytest.mark.usefixtures("patches")
class TestImages:
    def test_the_default_output_counts_by_class(self, uavdet):
        status, out, _ = uavdet("detect", put("vue aérienne.png"), put("bare.png", encode(scene(64, 64, []))))
        assert (status, out) == (0, "vue aérienne.png: 1 green, 1 red\nbare.png: nothing found\n")

    def test_json_is_what_python_gives(self, uavdet):
        (result,) = uavdet("detect", put("a.png"), "--json", "--classes", "red").results
        assert result["source"] == "a.png"
        assert result["detections"] == Detector()(PICTURE, classes="red").to_dict()["detections"]
        assert [item["box"] for item in result["detections"]] == BOXES[:1]

    def test_a_cap_that_bites_is_told(self, uavdet):
        assert "and more past --max-detections" in uavdet("detect", put("a.png"), "--max-detections", 1).out

    def test_bad_files_are_reported_and_the_others_done(self, uavdet):
        for name, data in {
            "a.jpg": b"",
            "b.PNG": PICTURE,
            "c.png": PICTURE[:400],
            "d.jpg": b"text",
            "e.mp4": b"x",
        }.items():
            put(f"flight/{name}", data)
        put("flight/later/f.png"), put("flight/._b.PNG", b"x"), put("flight/log.srt", b"x")
        outcome = uavdet("detect", "flight", "gone.jpg", "--json")
        assert outcome.status == 1
        assert [result["source"] for result in outcome.results] == ["flight/b.PNG", "flight/later/f.png"]
        for cause in ("a.jpg: the image is empty", "c.png: ", "d.jpg: not a", "e.mp4: not a", "gone.jpg: no such"):
            assert cause in outcome.err
        assert "1 .srt" in outcome.err and "5 of 7" in outcome.err

    def test_a_picture_that_was_not_looked_at_is_a_fault(self, uavdet):
        put("flight/a.png"), put("flight/a.DNG", b"raw")
        assert uavdet("detect", "flight").status == 0
        put("flight/b.heic", b"heic")
        status, out, err = uavdet("detect", "flight")
        assert (status, out.count("\n")) == (1, 1)
        assert "b.heic: this kind of picture cannot be read" in err

    def test_a_url_is_refused_without_showing_its_password(self, uavdet):
        status, _, err = uavdet("detect", "rtsp://pilot:secret@127.0.0.1/camera")
        assert status == 1
        assert "uavdet-server --source" in err and "secret" not in err

    def test_an_empty_folder_is_an_error(self, uavdet):
        put("flight/notes.txt")
        status, out, err = uavdet("detect", "flight")
        assert (status, out) == (1, "")
        assert "flight: the folder holds no image or video" in err

    def test_links_in_a_circle_and_names_that_are_not_text(self, uavdet):
        put(os.fsdecode(b"flight/caf\xe9.png"))
        Path("flight/again").symlink_to(".")
        assert [result["source"] for result in uavdet("detect", "flight", "--json").results] == [
            r"flight/caf\udce9.png"
        ]
        assert uavdet("detect", "flight").out.count("\n") == 1

    @pytest.mark.parametrize(
        ("arguments", "cause"),
        [
            (("--conf", "25"), "from 0 to 1"),
            (("--classes", "boat"), "no class 'boat'"),
            (("--server", "http://127.0.0.1:1", "--size", "960"), "--size has no effect with --server"),
        ],
    )
    def test_senseless_options(self, arguments, cause, uavdet):
        status, out, err = uavdet("detect", put("a.png"), *arguments)
        assert (status, out) == (2, "")
        assert cause in err

    def test_annotated_pictures_mirror_the_folder(self, uavdet):
        put("flight/1/a.png"), put("flight/2/a.png"), put("flight/b.tif", encode(scene(64, 64, []), "TIFF"))
        for _ in range(2):  # the second run must not take the first one's output for sources
            assert len(uavdet("detect", "flight", "--out", "flight/out", "--json").results) == 3
        assert files("flight/out") == ["1/a-2.png", "1/a.png", "2/a-2.png", "2/a.png", "b-2.jpg", "b.jpg"]
        assert tuple(read_image("flight/out/1/a.png")[130, 200]) == colour_of(0)

    def test_no_file_is_ever_replaced(self, uavdet):
        sources = [put("a.png"), put("other/a.png"), put("a-2.png")]
        results = uavdet("detect", *sources, "--out", ".", "--json").results
        assert [result["annotated"] for result in results] == ["a-3.png", "a-4.png", "a-2-2.png"]
        assert all(source.read_bytes() == PICTURE for source in sources)


@pytest.mark.usefixtures("patches")
class TestVideos:
    @pytest.mark.parametrize("size", [(640, 320), (639, 319)])
    def test_each_frame_gets_its_own_boxes(self, size, uavdet):
        results = uavdet("detect", moving_patch("clip.mp4", size=size), "--json", "--out", ".").results
        assert [(result["frame"], result["time_s"]) for result in results] == [(i, i / 10) for i in range(12)]
        lefts = [100 + 20 * index for index in range(12)]
        assert [result["detections"][0]["box"][0] for result in results] == pytest.approx(lefts, abs=2)
        annotated = list(read_frames("clip-2.mp4"))
        assert [frame.time_s for frame in annotated] == pytest.approx([index / 10 for index in range(12)])
        for frame, left in zip(annotated, lefts, strict=True):  # the label lies above the box
            text = frame.pixels[88:98, :, 0].max(axis=0) > 150
            assert text[left : left + 50].mean() > 0.4
            assert not text[: left - 2].any() and not text[left + 60 :].any()

    def test_a_cut_off_video_keeps_what_it_has_and_fails(self, uavdet):
        with av.open(str(moving_patch("whole.mp4", 24))) as source, av.open("clip.mkv", "w") as target:
            stream = target.add_stream_from_template(source.streams.video[0])
            for packet in source.demux():
                if packet.size:
                    packet.stream = stream
                    target.mux(packet)
        data = Path("clip.mkv").read_bytes()
        outcome = uavdet("detect", put("clip.mkv", data[: len(data) * 3 // 4]), put("a.png"), "--json", "--out", "out")
        *frames, last = outcome.results
        assert (outcome.status, last["source"]) == (1, "a.png")
        assert "clip.mkv: " in outcome.err and "cut off" in outcome.err
        assert 0 < len(frames) == len(list(read_frames("out/clip.mp4"))) < 24

    @pytest.mark.parametrize("case", ["clock_jumps_back", "size_change"])
    def test_an_annotated_copy_has_every_frame(self, case, uavdet):
        outcome = uavdet("detect", put("clip.ts", JOINED[case]()), "--json", "--out", "out")
        assert (outcome.status, [number_in(result) for result in outcome.results]) == (0, list(range(30)))
        assert [frame.time_s for frame in read_frames("out/clip.mp4")] == pytest.approx(np.arange(30) / 25)

    def test_another_track_is_named(self, uavdet):
        outcome = uavdet("detect", put("clip.mp4", two_tracks()), "--json")
        assert (outcome.status, [number_in(result) for result in outcome.results]) == (1, list(range(10)))
        assert "track 0 (160 x 96)" in outcome.err

    def test_pages_and_bare_mjpeg_are_read_as_frames(self, uavdet):
        pages = [Image.fromarray(scene(640, 320, BOXES[:count])) for count in range(3)]
        put("flight/a.tif", encode(pages[0], "TIFF", save_all=True, append_images=pages[1:]))
        put("flight/b.png")
        put("flight/c.mjpeg", clip(10, "mjpeg", "mjpeg"))
        outcome = uavdet("detect", "flight", "--json", "--out", "out")
        assert [result.get("frame") for result in outcome.results] == [0, 1, 2, None, *range(10)]
        assert [len(result["detections"]) for result in outcome.results[:3]] == [0, 1, 2]
        assert (outcome.status, files("out")) == (0, ["a.mp4", "b.png", "c.mp4"])

    @pytest.mark.parametrize("room", [0, 600])
    def test_a_full_disk_costs_the_copies_and_no_result(self, room, uavdet):
        sources = put("clip.ts", clip()), put("a.png")
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            outcome = uavdet("detect", *sources, "--json", "--out", "out")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert (outcome.status, len(outcome.results), files("out")) == (1, 31, [])
        assert outcome.err.count("could not be written: File too large") == 2
        assert "annotated" not in outcome.results[-1]


class TestAsAProcess:
    @pytest.fixture
    def running(self, tmp_path, request):
        # A shell's background job ignores SIGINT, and a child would inherit that.
        inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
        request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
        clip = moving_patch(tmp_path / "clip.mp4")
        arguments = [*COMMAND, *[clip] * 50, "--out", tmp_path / "out"]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            assert "frame 0" in process.stdout.readline()
            yield process
        assert not list(tmp_path.rglob("*.partial"))

    def test_a_closed_pipe_is_quiet(self, running):
        running.stdout.close()
        assert len(running.stderr.readlines()) == 1  # the backend
        assert running.wait() == 141

    @pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
    def test_a_signal_is_quiet_and_leaves_no_partial_file(self, running, number):
        running.send_signal(number)
        assert len(running.communicate()[1].splitlines()) == 1
        assert running.returncode == 128 + number

    def test_a_real_frame_needs_no_heavy_import(self, frames):
        environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "CUDA_VISIBLE_DEVICES": ""}
        done = subprocess.run([*COMMAND, frames[0]], capture_output=True, text=True, check=True, env=environment)
        assert " car" in done.stdout
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "numpy" in imported
        assert not imported & {"torch", "av", "matplotlib", "fastapi"}


def test_version():
    assert subprocess.check_output([*COMMAND[:-1], "--version"], text=True) == f"uavdet {version('uavdet')}\n"
