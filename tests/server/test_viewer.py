import io
import re
import shutil
import threading
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from benchmarks.loopback import PATIENCE_S, encode_video, wait_for
from benchmarks.thin_link import LoopCamera, ThinLink
from support.patch_server import jpeg, numbered
from support.scenes import encode, scene
from uavdet_server.feeds.sources import Source

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=1000 * PATIENCE_S)

MARKUP = "<img src=x onerror=alert(1)>"
NONE = "\u2013"
DROP = """([name, type, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name, { type }));
    dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""
# Where red begins, where the yellow box begins, and the red's width: along the canvas's row with the most red.
EDGES = """() => {
    const { width, height } = canvas;
    const data = canvas.getContext("2d").getImageData(0, 0, width, height).data;
    const pixel = (x, y) => data.subarray(4 * (y * width + x), 4 * (y * width + x) + 3);
    const columns = (y, test) => [...Array(width).keys()].filter((x) => test(pixel(x, y)));
    const rows = [...Array(height >> 2).keys()].map((y) => [4 * y, columns(4 * y, ([r, g]) => r > 200 && g < 90)]);
    const [y, red] = rows.reduce((best, row) => (row[1].length > best[1].length ? row : best));
    return [red[0], columns(y, ([r, g, b]) => r > b + 60 && g > b + 60)[0], red.length];
}"""


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield driver.chromium.launch(executable_path=path, args=[offline])


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(viewport={"width": 880, "height": 600}, has_touch=True), []
    page.set_default_timeout(1000 * PATIENCE_S)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.startswith(("http://127.0.0.1", "blob:")) or faults.append(request))
    yield page
    page.close()
    assert not faults


def test_a_dropped_photo_gets_counts_and_a_threshold_and_names_stay_text(serve, page):
    page.goto(serve(manifest={"classes": (MARKUP, "green", "blue")}).url)
    photo = encode(scene(320, 192, [(10, 10, 60, 60), (100, 10, 150, 60), (200, 100, 202, 102)], [0, 0, 1]), "PNG")
    page.evaluate(DROP, ["photo.png", "image/png", list(photo)])
    expect(page.locator("#counts li")).to_have_text([f"{MARKUP}2", "green1"])
    page.locator("#threshold").fill("0.9")
    expect(page.locator("#counts li")).to_have_text([f"{MARKUP}2"])
    page.evaluate(DROP, [f"{MARKUP}.jpg", "image/jpeg", list(jpeg()[:-300])])
    expect(page.locator("#notice")).to_have_text(f"{MARKUP}.jpg: the JPEG file is cut off")
    expect(page.locator("#total")).to_have_text(NONE)
    assert page.locator("img").count() == 0


def open_file(page, server, name, data):
    page.goto(server.url)
    page.set_input_files("#file", {"name": name, "mimeType": "", "buffer": data})


def patch_on_screen(page):
    """The red patch's left edge and width, after checking that its box lies around it."""
    patch, box, width = page.evaluate(EDGES)
    assert 0 <= patch - box <= 5 + width / 10
    return patch, width


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "TIFF"])
def test_boxes_lie_on_a_photo_with_an_exif_turn(server, page, kind):
    exif, photo = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(numbered(20)).rotate(90, expand=True).save(photo, kind, exif=exif)
    open_file(page, server, "photo", photo.getvalue())
    expect(page.locator("#total")).to_have_text("1")
    assert patch_on_screen(page) == pytest.approx((260, 80), abs=5)


def test_a_16_bit_picture_is_shown_as_the_server_stretched_it(server, page):
    open_file(page, server, "thermal.png", encode(numbered(20)[..., 0] + np.uint16(7000), "PNG"))
    expect(page.locator("#total")).not_to_have_text(NONE)
    grey = "([x, y]) => canvas.getContext('2d').getImageData(x, canvas.height / 2 + y, 1, 1).data[2]"
    assert page.evaluate(grey, [300, -30]) - page.evaluate(grey, [100, -30]) > 100


def test_zoom_and_pan_by_keys_mouse_touch_and_crops(server, page):
    open_file(page, server, "photo.png", encode(scene(320, 192, [(150, 86, 170, 106)]), "PNG"))
    expect(page.locator("#crops li")).to_have_text(["red0.95"])
    touch = page.context.new_cdp_session(page)
    middle = page.locator("#canvas").bounding_box()
    x, y = middle["x"] + middle["width"] / 2, middle["y"] + middle["height"] / 2

    def pinch():
        for kind, reach in (("touchStart", 40), ("touchMove", 80)):
            points = [{"x": x - reach, "y": y}, {"x": x + reach, "y": y}]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    def drag():
        page.mouse.down()
        page.mouse.move(x + 50, y)
        page.mouse.up()

    page.mouse.move(x, y)
    steps = [
        (lambda: page.keyboard.press("+"), (290, 60)),
        (lambda: page.keyboard.press("ArrowRight"), (210, 60)),
        (lambda: page.keyboard.press("0"), (300, 40)),
        (lambda: page.mouse.wheel(0, -100), (290, 60)),
        (drag, (340, 60)),
        (lambda: page.click("#zoom-fit"), (300, 40)),
        (pinch, (280, 80)),
        (lambda: page.click("#crops button"), (320 - middle["height"] / 12, middle["height"] / 6)),
    ]
    for act, place in steps:
        act()
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        assert patch_on_screen(page) == pytest.approx(place, abs=4)


def video_at(times_ms, container, codec):
    data = io.BytesIO()
    with av.open(data, "w", format=container) as output:
        stream = output.add_stream(codec, width=320, height=192, time_base=Fraction(1, 1000))
        for number, time in enumerate(times_ms):
            frame = av.VideoFrame.from_ndarray(numbered(number))
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return data.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize(("container", "codec"), [("webm", "libvpx"), ("mp4", "libx264")])
def test_every_frame_of_a_video_is_examined_and_can_be_gone_back_to(server, page, container, codec):
    uneven_times = [0, 33, 67, 100, 400, 410, 420, 430, 480, 500, 517, 533]
    open_file(page, server, f"clip.{container}", video_at(uneven_times, container, codec))
    expect(page.locator("#link")).to_have_text("ended")
    expect(page.locator("#progress")).to_contain_text("12 frames examined")
    for act, frame in [
        (lambda: None, 11),
        (lambda: page.click("#back"), 10),
        (lambda: page.locator("#position").fill("5"), 5),
        (lambda: page.keyboard.press("."), 6),
    ]:
        act()
        expect(page.locator("#frame")).to_have_text(str(frame))
        assert patch_on_screen(page)[0] == pytest.approx(2 * (10 + 6 * frame), abs=4)
    assert len(server.network.shapes) == 12


def test_a_video_waits_out_a_failure_and_skips_no_frame(server, page):
    server.network.failure = lambda: KeyError("broken")
    open_file(page, server, "clip.webm", encode_video([numbered(0)] * 3, "webm", "libvpx"))
    expect(page.locator("#notice")).to_contain_text("Frame 0 is waiting: detection failed")
    server.network.failure = None
    expect(page.locator("#progress")).to_contain_text("3 frames examined")


def test_files_that_cannot_be_examined_get_plain_words(server, page):
    open_file(page, server, "clip.mp4", b"notes")
    expect(page.locator("#notice")).to_contain_text("cannot read the frames of clip.mp4")
    page.clock.install()
    server.network.hold()
    open_file(page, server, "photo.jpg", jpeg())
    wait_for(lambda: page.wait_for_timeout(20) or server.network.entered.is_set())
    wait_for(lambda: page.clock.fast_forward(61_000) or "Detecting" not in page.inner_text("#notice"))
    expect(page.locator("#notice")).to_have_text("photo.jpg: the server has not answered for 60 s")


@pytest.fixture
def camera():
    pictures = [np.maximum(numbered(20), shade) for shade in range(40, 75, 5)]  # or the source would count as frozen
    with LoopCamera(pictures, rate=10) as camera:
        yield camera


@pytest.mark.slow
def test_a_source_behind_a_key_shows_its_state_and_age(serve, camera, page):
    server = serve(api_key="k3y", track=True, source=[f"nose cam={camera.url}"])
    page.goto(server.url)
    for key, outcome in (("wr\u00f6ng", "That is not the key."), ("k3y", "nose cam")):
        page.fill("#key", key)
        page.press("#key", "Enter")
        expect(page.get_by_text(outcome)).to_be_visible()
    page.click("#sources button")
    expect(page.locator("#counts li")).to_have_text(["red1"])
    expect(page.locator("#crops li")).to_contain_text(["red#"])
    expect(page.locator("#totals dt")).to_have_text(["red"])

    page.click("#pause")
    expect(page.locator("#progress")).to_contain_text("Full resolution")
    assert patch_on_screen(page) == pytest.approx((260, 80), abs=5)
    page.click("#pause")
    expect(page.locator("#link")).to_have_text("live")

    camera.silent = True
    expect(page.locator("#link")).to_have_text("stalled")
    expect(page.locator("#notice")).to_contain_text("No picture")
    expect(page.locator("#total")).to_have_text(NONE)
    camera.silent = False
    expect(page.locator("#total")).to_have_text("1")


@pytest.mark.slow
def test_an_old_picture_is_not_called_live(serve, camera, page):
    server = serve(source=[f"cam={camera.url}"])
    page.goto(server.url)
    page.click("#sources button")
    expect(page.locator("#link")).to_have_text("live")
    server.network.hold()
    expect(page.locator("#link")).to_have_text("delayed")
    assert float(page.inner_text("#age").split()[0]) >= 2


@pytest.mark.slow
def test_the_page_recovers_when_the_link_dies_unclosed_while_a_source_is_stalled(serve, camera, page):
    camera.silent = True
    with ThinLink(serve(source=[f"cam={camera.url}"]).port) as link:
        page.goto(link.url)
        page.click("#sources button")
        expect(page.locator("#notice")).to_contain_text("No picture: cam is")
        link.cut()
        expect(page.locator("#link")).to_have_text("disconnected")
        camera.silent = False
        link.restore()
        expect(page.locator("#total")).to_have_text("1")


@pytest.mark.slow
def test_the_page_follows_restarts_with_other_settings(serve, camera, page, tmp_path):
    (tmp_path / "clip.mp4").write_bytes(encode_video([numbered(0)] * 3, "mp4"))
    server = serve(source=[f"cam={tmp_path}/clip.mp4"])
    with ThinLink(server.port) as link:

        def restart(**settings):
            nonlocal server
            server.server.should_exit = True
            server = serve(**settings)
            link.server_port = server.port

        page.goto(link.url)
        page.click("#sources button")
        expect(page.locator("#link")).to_have_text("ended")

        restart(source=[f"other={tmp_path}/clip.mp4"])
        expect(page.locator("#link")).to_have_text("refused")
        expect(page.locator("#notice")).to_contain_text("no such source")

        manifest = {"name": "thermal", "classes": ("warm", "cool", "cold")}
        restart(source=[f"cam={camera.url}"], api_key="k3y", conf=0.6, manifest=manifest)
        page.fill("#key", "k3y")
        page.press("#key", "Enter")
        expect(page.locator("#counts li")).to_have_text(["warm1"])
        expect(page.locator("#threshold-value")).to_have_text("0.60")
        expect(page.locator("#models option")).to_have_text(["thermal"])
        expect(page.locator("#sources button:visible")).to_have_text(re.compile("cam"))


def test_a_damaged_picture_is_not_taken_for_a_clear_look(serve, camera, page, monkeypatch):
    on_frame = Source._on_frame
    monkeypatch.setattr(Source, "_on_frame", lambda source, frame: on_frame(source, replace(frame, damaged=True)))
    page.goto(serve(source=[f"cam={camera.url}"]).url)
    page.click("#sources button")
    expect(page.locator("#total")).to_have_text("1?")
    expect(page.locator("#link")).to_have_text("damaged")
    expect(page.locator("#warning")).to_contain_text("objects may be missed")
    expect(page.locator("#sources button")).to_contain_text("damaged")
    expect(page.locator("#details")).to_contain_text(re.compile("Damaged pictures[1-9]"))


def test_on_a_phone_state_age_and_counts_are_in_view(server, page):
    page.set_viewport_size({"width": 360, "height": 640})
    open_file(page, server, "photo.jpg", jpeg())
    for selector in ("#link", "#age", "#total", "#counts li", "#crops li"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)


@contextmanager
def serve_folder(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as pages:
        threading.Thread(target=pages.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{pages.server_port}"
        finally:
            pages.shutdown()


def test_the_browser_example_works_from_an_allowed_origin(serve, page, tmp_path):
    with serve_folder(Path(__file__).parents[2] / "examples") as origin:
        server = serve(allow_origin=[origin])
        (tmp_path / "photo.jpg").write_bytes(jpeg())
        page.goto(f"{origin}/browser.html")
        page.fill("#server", f"ws://127.0.0.1:{server.port}")
        page.set_input_files("#photo", tmp_path / "photo.jpg")
        expect(page.locator("#result")).to_contain_text("red 0.95")
