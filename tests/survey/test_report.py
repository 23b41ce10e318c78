"""report.html in Chromium, opened as a file from a copy of its folder."""

import csv
import json
import shutil
from xml.etree import ElementTree

import pytest

from support.flights import place, tagged
from support.scenes import scene

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><!--<script>"
GRID = [[20 + 24 * x, 20 + 22 * y, 28 + 24 * x, 28 + 22 * y] for x in range(25) for y in range(20)]
SHARE_COVERED = """() => {
    const map = document.getElementById("map");
    const column = map.getContext("2d").getImageData(map.width / 2, 0, 1, map.height).data;
    return column.filter((alpha, i) => i % 4 == 3 && alpha).length / map.height;
}"""


@pytest.fixture
def page():
    path = shutil.which("chromium") or pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=path).new_context(offline=True).new_page()
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("requestfailed", lambda request: "ABORTED" in request.failure or faults.append(request))
        expect.set_options(timeout=60_000)
        yield page
        assert not faults


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("button", name=name).click()
    return started.value.path()


def test_five_thousand_finds_are_reviewed_and_exported(survey, page, tmp_path):
    pixels = scene(640, 480, GRID)
    photos = {f"{n} {MARKUP}.jpg": tagged(pixels, at=place(0, 100 * n)) for n in range(10)}
    finds = survey(photos | {f"{MARKUP}.jpg": b"junk"}).finds
    assert len(finds) == 5000
    shutil.rmtree(tmp_path / "card")
    page.goto(((tmp_path / "out").rename(tmp_path / "a copy #1") / "report.html").as_uri())
    expect(page.locator("body > :first-child")).to_contain_text(f"{MARKUP}.jpg: not a JPEG")
    expect(page.locator("#facts")).to_contain_text(MARKUP)
    page.wait_for_function("() => document.querySelector('#finds img').naturalWidth > 0")
    page.wait_for_function(f"() => {{ const share = ({SHARE_COVERED})(); return share > 0.4 && share < 0.6; }}")

    for key in ("a", "r", "ArrowRight", "A", "a", "ArrowLeft", "u"):
        page.keyboard.press(key)
    page.reload()
    expect(page.locator("#tally")).to_have_text("2 accepted, 1 rejected, 4997 to go")
    expect(page.locator("#chosen h2")).to_contain_text("3. ")
    assert json.loads(download(page, "GeoJSON").read_bytes())["features"] == [finds[0], finds[3]]
    assert len(ElementTree.parse(download(page, "KML")).findall(".//{*}Placemark")) == 2
    assert len(ElementTree.parse(download(page, "GPX")).findall("{*}wpt")) == 2
    assert [row["rank"] for row in csv.DictReader(download(page, "CSV").read_text("utf-8-sig").splitlines())] == [
        "1",
        "4",
    ]

    page.locator("#finds img").nth(1).click()
    page.wait_for_function("() => document.querySelector('#frame img').naturalWidth == 640")
    page.keyboard.press("Escape")
    first_cards = page.locator("#finds li").count()
    page.locator("#end").scroll_into_view_if_needed()
    expect(page.locator("#finds li").nth(first_cards)).to_be_attached()
    page.locator("#state").select_option("accepted")
    expect(page.locator("#finds li")).to_have_count(2)


def test_a_survey_with_no_finds_and_no_gps(survey, page, tmp_path):
    survey({"a.jpg": tagged(at=None)})
    page.goto((tmp_path / "out/report.html").as_uri())
    page.keyboard.press("a")
    expect(page.locator("#end")).to_have_text("No candidates")
    expect(page.locator("#warnings")).to_contain_text("a.jpg: the photo has no GPS position")
