"""`uavdet survey`, on made-up flights over a row of parked cars."""

import csv
import math
from xml.etree import ElementTree

import numpy as np
import pytest

from support.flights import HOME, ground, metres, photo_of, tagged
from support.scenes import detector_on, scene
from uavdet.pipeline.cpu import CpuPipeline
from uavdet.survey import store
from uavdet.survey.classes import size_fit

CARS = [(0, 0), (2.6, 0), (5.2, 0), (7.8, 0), (-14, 9)]
# East, north and heading, and a GPS error of about the space between two cars.
STATIONS = [(-8, -8, 0, (1.5, 0)), (6, -8, 0, (-1.2, 1)), (6, 7, 180, (1.4, -1)), (-8, 7, 180, (-1.3, 0))]


def flight(textured=True, **tags):
    park = ground(CARS, textured)
    return {f"{n}.jpg": photo_of(park, *station, **tags) for n, station in enumerate(STATIONS)}


def one_patch(**tags):
    return tagged(scene(640, 480, [[410, 30, 430, 50]]), **tags)


def assert_each_car_once(finds, within):
    assert [len(find["properties"]["sightings"]) for find in finds] == [4] * len(CARS)
    for car in CARS:
        nearest = min(finds, key=lambda find: math.dist(metres(find), car))
        assert math.dist(metres(nearest), car) < min(within, nearest["properties"]["error_m"])


@pytest.mark.parametrize("textured", [True, False], ids=["by texture", "by pose"])
def test_each_parked_car_is_one_find(textured, survey):
    status, _, finds = survey(flight(textured))
    assert status == 0
    assert_each_car_once(finds, within=0.5)


def test_a_heading_that_is_out_by_half_a_turn_is_corrected(survey):
    _, err, finds = survey(flight(GimbalYawDegree=0.1))
    assert "2 of 4 photos: its heading did not fit" in err
    assert_each_car_once(finds, within=1.2)


def test_the_radius_grows_where_photos_show_the_ground_to_be_far_from_take_off_height(survey):
    park = ground([(20, 12)])
    photos = {f"{n}.jpg": photo_of(park, 0, north, RelativeAltitude=15) for n, north in enumerate((-20, -10, 0))}
    (find,) = survey(photos).finds
    assert 10 < math.dist(metres(find), (20, 12)) < find["properties"]["error_m"]
    (find,) = survey({}, "--ground-offset", -25).finds
    assert math.dist(metres(find), (20, 12)) < 0.3


def test_what_most_photos_missed_ranks_lower(survey):
    photos = flight()
    photos["0.jpg"] = photo_of(ground([*CARS, (0, -9)]), *STATIONS[0])
    last = survey(photos).finds[-1]["properties"]
    assert (last["rank"], last["seen"], last["covered"]) == (6, 1, 4)


def test_a_size_that_does_not_fit_the_class_ranks_lower(survey, network, monkeypatch):
    monkeypatch.setattr("support.scenes.CLASSES", ("Person", "car", "boat"))
    detector_on(CpuPipeline(network), monkeypatch)
    pixels = scene(640, 480, [[100, 100, 160, 160], [300, 300, 310, 310]], [0, 0])
    finds = survey({"a.jpg": tagged(pixels)}, "--no-colours").finds
    assert [find["properties"]["size_m"] for find in finds] == pytest.approx([1, 6], abs=0.1)
    assert size_fit("boat", 500) == size_fit("car", None) == 1


def test_a_search_offers_rare_colours(survey, network, monkeypatch):
    monkeypatch.setattr("support.scenes.CLASSES", ("person", "car", "boat"))
    detector_on(CpuPipeline(network), monkeypatch)
    grass = np.random.default_rng(0).normal((70, 100, 50), 4, (960, 1280, 3)).astype(np.uint8)
    grass[:400] //= 2  # shade
    grass[500:510, 700:712] = 130, 20, 30
    (find,) = survey({"a.jpg": tagged(grass)}).finds
    assert find["properties"]["label"] == "rare colour"
    assert find["properties"]["sightings"][0]["box"] == pytest.approx([700, 500, 712, 510], abs=2)
    assert survey({}, "--classes", "car").finds == survey({}, "--no-colours").finds == []


def test_no_place_is_invented(survey):
    photos = {"gps.jpg": one_patch(RelativeAltitude=None), "none.jpg": one_patch(at=None)}
    photos["sky.jpg"] = one_patch(GimbalPitchDegree=-5)
    finds = {find["properties"]["sightings"][0]["source"]: find for find in survey(photos).finds}
    assert finds["gps.jpg"]["geometry"]["coordinates"] == pytest.approx(HOME[::-1])
    assert finds["gps.jpg"]["properties"]["error_m"] > 100
    assert finds["none.jpg"]["geometry"] is finds["sky.jpg"]["geometry"] is None
    for name, cause in (("gps.jpg", "camera's position"), ("none.jpg", "no GPS"), ("sky.jpg", "horizon")):
        assert cause in finds[name]["properties"]["reason"]


def test_photos_with_no_gps_still_merge(survey):
    assert [find["properties"]["seen"] for find in survey(flight(at=None)).finds] == [4] * len(CARS)


def test_a_bad_photo_or_a_video_costs_nothing_else(survey, tmp_path):
    status, err, finds = survey({"a.jpg": one_patch(), "cut.jpg": one_patch()[:900], "clip.mp4": b""})
    assert (status, len(finds)) == (1, 1)
    assert "cut.jpg" in err and "clip.mp4" in err and "2 files were not looked at" in err


def test_an_earlier_report_among_the_photos_is_not_surveyed(survey, tmp_path):
    finds = survey({"a.jpg": one_patch()}).finds
    (tmp_path / "out").rename(tmp_path / "card/first search")
    assert survey({}).finds == finds


def test_an_interrupted_survey_resumes(survey, network, monkeypatch, tmp_path):
    whole = survey(flight()).finds
    states = sorted((tmp_path / "out/report_files").glob("*.state"))
    states[0].write_bytes(states[0].read_bytes()[:-9])
    states[1].with_suffix(".jpg").unlink()
    states[2].unlink()
    save = store.Store.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(store.Store, "save", save_and_stop)
        assert survey({}).status == 130
    network.shapes.clear()
    _, err, finds = survey({})
    assert "Resuming: 2 of 4" in err and "Looked at 4 of 4" in err
    assert (finds, len(network.shapes)) == (whole, 2)


def test_a_changed_photo_or_setting_is_looked_at_again(survey, tmp_path):
    assert len(survey({"a.jpg": one_patch(), "b.jpg": tagged()}).finds) == 1
    assert survey({}, "--classes", "blue").finds == []
    assert len(survey({}).finds) == 1
    assert survey({"a.jpg": tagged()}).finds == []
    assert [path.suffix for path in (tmp_path / "out/report_files").iterdir()] == [".state"] * 2


def test_another_card_does_not_replace_a_report(survey, tmp_path):
    survey({"a.jpg": one_patch()})
    before = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")}
    outcome = survey({"a.jpg": tagged()})
    assert outcome.status == 1 and "a survey of other photos" in outcome.err
    assert {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")} == before


NAME = '=1+1 <b>&"é\x01.jpg'


def test_names_stay_text(survey, tmp_path):
    survey({NAME: one_patch()})
    with (tmp_path / "out/finds.csv").open(encoding="utf-8-sig", newline="") as file:
        assert next(csv.DictReader(file))["source"] == "'" + NAME
    assert ElementTree.parse(tmp_path / "out/finds.gpx").findtext(".//{*}desc").endswith('=1+1 <b>&"é\ufffd.jpg')
    assert "&lt;b&gt;&amp;" in ElementTree.parse(tmp_path / "out/finds.kml").findtext(".//{*}description")


@pytest.mark.parametrize(("suffix", "layer", "count"), [("geojson", 0, 2), ("kml", 0, 2), ("gpx", "waypoints", 1)])
def test_gdal_reads_the_files(suffix, layer, count, survey, tmp_path):
    pyogrio = pytest.importorskip("pyogrio")
    placed = next(find for find in survey({NAME: one_patch(), "b.jpg": one_patch(at=None)}).finds if find["geometry"])
    _, bounds = pyogrio.read_bounds(tmp_path / f"out/finds.{suffix}", layer)
    assert bounds.shape[1] == count
    assert np.nanmin(bounds, axis=1)[:2] == pytest.approx(placed["geometry"]["coordinates"], abs=1e-7)
    assert math.dist(metres(placed), (10, 20)) < 0.1
