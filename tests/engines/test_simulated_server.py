"""`uavdet-server --backend tensorrt` as a process, on the simulated driver and the stand-in for TensorRT."""

import signal

import numpy as np
import pytest
from PIL import Image

from benchmarks.loopback import PATIENCE_S, encode_video, finish, server_process, wait_for
from support.scenes import encode, share_found
from uavdet import Detections, Detector
from uavdet.artifacts.parity import made_up_frame
from uavdet.client import detect_image
from uavdet.geometry import Size
from uavdet.media.video import read_frames
from uavdet.options import Options
from uavdet_export.cli import main as export

FRAME = encode(made_up_frame(Size(160, 90), 0))


def stop(server):
    server.process.terminate()
    assert server.process.wait(PATIENCE_S) == 0, server.log()
    assert "SIMULATOR" not in server.log() and "PyCUDA" not in server.log(), server.log()


def assert_agree(expected, message):
    found = Detections.from_dict(message)
    assert min(share_found(expected, found), share_found(found, expected)) >= 0.95


@pytest.mark.slow
def test_a_photo_a_tiled_still_and_a_clip_give_the_cpus_boxes_and_leave_nothing_allocated(as_jetson, tmp_path):
    assert export(["fa-n", "--out", str(tmp_path), "--target", "onnx", "--size", "256"]) == 0
    model = tmp_path / "fa-n.fp16.onnx"
    cpu = Detector(model, size=256, backend="onnxruntime")
    photo = encode(Image.fromarray(made_up_frame(Size(256, 144), 1)).resize((384, 216)), quality=95)
    still = encode(made_up_frame(Size(640, 360), 2), quality=95)
    clip = tmp_path / "clip.h264"
    clip.write_bytes(encode_video([np.roll(made_up_frame(Size(256, 144), 1), 8 * step, 1) for step in range(6)]))

    with server_process("--model", model, "--size", 256, "--backend", "tensorrt", **as_jetson) as server:
        assert server.http.get("/v1/model").json()["backend"] == "tensorrt"
        for image, tile in [(photo, "off"), (still, 256)]:
            expected = cpu(image, tile=tile)
            assert_agree(expected, server.detect(image, tile=tile).json())
            assert_agree(expected, detect_image(server.url, image, Options(tile=tile)))
        with server.socket("/v1/stream?format=h264&drop=false") as stream:
            stream.send(clip.read_bytes())
            messages, _ = finish(stream)
        for frame, message in zip(read_frames(clip), messages, strict=True):
            assert_agree(cpu(np.asarray(frame.pixels)), message)
        stop(server)


@pytest.mark.slow
def test_building_and_serving_an_engine_never_import_onnx_runtime(as_jetson, tiny, tmp_path):
    variables = as_jetson | {"WITHOUT_ONNXRUNTIME": "1"}
    for builds in (True, False):
        with server_process("--model", tiny, "--size", "128x96", **variables) as server:
            assert server.detect(FRAME).json()["detections"]
            assert ("Building" in server.log()) == builds
            stop(server)
    with pytest.raises(RuntimeError, match="ONNX Runtime was imported"):  # the trap works
        server_process("--model", tiny, "--backend", "onnxruntime", **variables).__enter__()


@pytest.mark.slow
def test_a_sticky_cuda_error_turns_health_red_and_ends_the_server(as_jetson, tiny):
    with server_process("--model", tiny, "--size", "128x96", **as_jetson) as server:
        assert server.detect(FRAME).status_code == 200
        server.process.send_signal(signal.SIGUSR1)
        wait_for(lambda: server.detect(FRAME).status_code == 503)
        health = server.http.get("/healthz")
        assert health.status_code == 503 and "CUDA failed" in health.text
        assert server.process.wait(PATIENCE_S) == 1, server.log()
        assert "Traceback" not in server.log().partition("Exiting")[2]
