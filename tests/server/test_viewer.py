import io
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from PIL import Image

from benchmarks.loopback import PATIENCE_S, encode_video
from support.patch_server import jpeg, numbered
from support.scenes import encode, scene
from uavdet.media.source_spec import SourceSpec

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=1000 * PATIENCE_S)

MARKUP = "<img src=x onerror=alert(1)>"
DROP = """([name, type, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name, { type }));
    dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""
# Where the red patch and the yellow box begin, along a row that crosses both.
EDGES = """() => {
    const canvas = document.getElementById("canvas");
    const row = canvas.getContext("2d").getImageData(0, 80, canvas.width, 1).data;
    const columns = [...Array(canvas.width).keys()];
    return [columns.find((x) => row[4 * x] > 200 && row[4 * x + 1] < 70), columns.find((x) => row[4 * x + 1] > 70)];
}"""


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield driver.chromium.launch(executable_path=path, args=[offline])


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(), []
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
    expect(page.locator("#total")).to_have_text("\u2013")
    assert page.locator("img").count() == 0


def test_boxes_lie_on_a_photo_with_an_exif_turn(server, page):
    exif, photo = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(numbered(20)).rotate(90, expand=True).save(photo, "JPEG", exif=exif, quality=95)
    page.goto(server.url)
    page.evaluate(DROP, ["photo.jpg", "image/jpeg", list(photo.getvalue())])
    expect(page.locator("#total")).to_have_text("1")
    assert page.evaluate(EDGES) == pytest.approx([130, 130], abs=3)


def test_a_video_shows_each_box_on_its_own_frame(server, page, tmp_path):
    (tmp_path / "clip.webm").write_bytes(encode_video([numbered(number) for number in range(40)], "webm", "libvpx"))
    page.goto(server.url)
    server.network.hold()
    page.set_input_files("#file", tmp_path / "clip.webm")
    assert server.network.entered.wait(PATIENCE_S)
    page.wait_for_timeout(500)  # the video plays on, while its first frame waits for its boxes
    server.network.gate.set()
    expect(page.locator("#total")).to_have_text("1")
    patch, box = page.evaluate(EDGES)
    assert abs(patch - box) <= 4
    expect(page.locator("#link")).to_have_text("ended")
    assert page.evaluate(EDGES) == pytest.approx([244, 244], abs=4)


def test_a_source_behind_a_key_shows_its_link_state(serve, camera, page):
    page.goto(serve(api_key="k3y", source=[SourceSpec.parse(f"nose cam={camera.url}")]).url)
    for key, outcome in (("wrong", "That is not the key."), ("k3y", "nose cam")):
        page.fill("#key", key)
        page.press("#key", "Enter")
        expect(page.get_by_text(outcome)).to_be_visible()
    page.get_by_text("nose cam").click()
    expect(page.locator("#counts li")).to_have_text(["red1"])
    camera.kill()
    expect(page.locator("#link")).to_have_text("stalled")
    expect(page.locator("#notice")).to_contain_text("No picture")
    expect(page.locator("#total")).to_have_text("\u2013")
    camera.start()
    expect(page.locator("#total")).to_have_text("1")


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
