import base64
import email
import json

import numpy as np
import pytest

from benchmarks.loopback import wait_for
from benchmarks.thin_link import LoopCamera
from support.scenes import encode, scene
from uavdet.media.images import read_image
from uavdet_server.api import view as view_module

PATCH = scene(640, 360, [(400, 200, 408, 208)])
PICTURE = np.maximum(PATCH, np.random.default_rng(0).integers(0, 110, (360, 640, 1), np.uint8))


@pytest.fixture
def camera():
    with LoopCamera([PICTURE] * 3) as camera:
        yield camera


@pytest.fixture
def view(serve, camera):
    server = serve(source=[f"cam={camera.url}"])
    wait_for(lambda: server.source("cam")["answered"])

    def view(**query):
        response = server.http.get("/v1/sources/cam/view", params=query).raise_for_status()
        head = f"Content-Type: {response.headers['content-type']}\n\n"
        form = email.message_from_bytes(head.encode() + response.content)
        parts = {part.get_filename(): part.get_payload(decode=True) for part in form.get_payload()}
        return json.loads(parts.pop("message")) | parts

    return view


def test_a_picture_fits_the_bytes_and_the_side_asked_for(view):
    assert read_image(view(side=320, max_bytes=10**6)["picture"]).shape == (180, 320, 3)
    assert len(view(max_bytes=8000)["picture"]) <= 8000 < len(view(max_bytes=10**6)["picture"])
    assert view(max_bytes=0).keys() == {"status", "result", "region", "waited_ms"}


def test_a_region_and_crops_come_at_full_resolution(view):
    reply = view(left=390, top=190, right=9999, bottom=230, crops=True)
    picture, crop = read_image(reply["picture"]), read_image(reply["crops"])
    assert (reply["region"], picture.shape, crop.shape) == ([390, 190, 640, 230], (40, 250, 3), (64, 64, 3))
    assert picture[14, 14, 0] > 170 and crop[32, 32, 0] > 170
    assert view(left=700, right=800)["region"] == [0, 0, 640, 360]


def test_a_client_gets_a_newer_frame_or_again_the_one_that_it_paused_on(view):
    first = view()["result"]["frame"]
    assert wait_for(lambda: view(after=first)["result"])["frame"] > first
    assert view(frame=first)["result"]["frame"] == first


def test_a_stalled_source_gives_its_status_and_no_old_picture(view, camera, monkeypatch):
    monkeypatch.setattr(view_module, "WAIT_S", 0.05)
    camera.silent = True
    wait_for(lambda: view(max_bytes=0)["status"]["state"] == "stalled")
    reply = view()
    assert (reply["status"]["state"], reply["result"], "picture" in reply) == ("stalled", None, False)


def test_a_request_can_ask_for_the_picture_that_the_server_read(server):
    data = encode(PATCH, "TIFF")
    picture = read_image(base64.b64decode(server.detect(data, picture=True).json()["picture"]))
    assert np.abs(picture.astype(int) - PATCH).mean() < 1
    assert "picture" not in server.detect(data).json()
    wait_for(lambda: server.metric("decode_bytes") == 0)
