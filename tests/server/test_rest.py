import subprocess
import sys
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.loopback import PATIENCE_S, blank_png, receive, wait_for
from support.patch_server import jpeg, number_of
from support.scenes import encode, scene
from uavdet.errors import InferenceError
from uavdet_server.api import rest

HEAD = "POST /v1/detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n"


def test_raw_and_form_bodies_give_the_same_boxes(server):
    raw = server.detect(jpeg(5)).json()
    form = server.http.post("/v1/detect", files={"file": ("é.jpg", jpeg(5))}, data={"note": "x"}).json()
    pieces = server.detect(iter([jpeg(5)[:100], jpeg(5)[100:]])).json()
    assert number_of(raw) == 5
    assert raw["detections"] == form["detections"] == pieces["detections"]
    assert (raw["width"], raw["height"], raw["detections"][0]["label"]) == (320, 192, "red")


def test_parameters_reach_the_detector(server):
    image = encode(scene(320, 192, [(10, 10, 50, 50), (100, 10, 140, 50), (200, 10, 240, 50)]))

    def labels(**query):
        return sorted(found["label"] for found in server.detect(image, **query).json()["detections"])

    assert labels() == ["blue", "green", "red"]
    assert labels(classes="red, 2") == labels(classes=["red", "blue"]) == ["blue", "red"]
    assert labels(conf=0.99) == []
    assert server.detect(image, max_detections=1).json()["truncated"]


def test_bad_requests_name_their_cause(server):
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    cases = [
        (server.detect(b""), 400, "empty"),
        (server.detect(b'{"url": "photo.jpg"}'), 400, "not a JPEG"),
        (server.detect(jpeg()[:-300]), 400, "cut off"),
        (server.http.post("/v1/detect", files={"image": jpeg()}), 400, "'file'"),
        (server.http.post("/v1/detect", content=b"nonsense", headers=form), 400, "form"),
        (server.http.post("/v1/detect", content=jpeg(), headers={"Content-Type": "multipart/form-data"}), 400, "form"),
        (server.detect(blank_png(30_000)), 413, "150 megapixels"),
        (server.detect(blank_png(2900), tile=64), 413, "tiles"),
        (server.detect(jpeg(), confidence=0.5), 422, "unknown option"),
        (server.http.post("/v1/detect?self=1", content=jpeg()), 422, "unknown option"),
        (server.detect(jpeg(), classes="cat"), 422, "red, green, blue"),
        *((server.detect(jpeg(), conf=value), 422, "conf") for value in ("nan", "2", "", "high", ["0.1", "0.2"])),
        (server.detect(jpeg(), tile=1), 422, "tile"),
        (server.detect(jpeg(), max_detections=1.5), 422, "whole number"),
    ]
    for response, status, words in cases:
        assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text
    assert server.http.get("/healthz").status_code == 200
    assert server.metric("decode_bytes") == server.metric("upload_bytes") == 0


def test_any_query_is_read_or_refused_in_words(server):
    @given(st.sampled_from(["", "conf=", "tile=", "classes=", "max_detections="]), st.binary())
    def check(name, value):
        response = server.http.post(f"/v1/detect?{name}{quote(value)}")
        assert response.status_code in (400, 422) and response.json()["detail"]

    check()


def test_requests_take_the_defaults_of_the_server(serve):
    server = serve(conf=0.99)
    assert server.detect(jpeg(), iou=0.5).json()["detections"] == []
    assert number_of(server.detect(jpeg(3), conf=0.5).json()) == 3
    assert server.detect(jpeg(), conf=9).status_code == 422 and server.metric('responses_total{status="422"}') == 1


def test_a_huge_upload_is_refused_before_its_body_is_sent(server):
    with server.raw() as connection:
        connection.sendall(HEAD.format(10**9).encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_an_upload_of_unstated_length_is_cut_at_the_limit(server, monkeypatch):
    monkeypatch.setattr(rest, "MAX_BYTES", 1000)
    assert server.detect(iter([bytes(600)] * 2)).status_code == 413


def test_a_stalled_upload_is_ended_and_its_memory_freed(server, monkeypatch):
    monkeypatch.setattr(rest, "UPLOAD_STALL_S", 0.2)
    with server.raw() as connection:
        connection.sendall(HEAD.format(1000).encode() + b"part")
        assert connection.recv(4096).startswith(b"HTTP/1.1 408")
    assert server.metric("upload_bytes") == 0


def test_memory_limits(serve):
    server = serve(max_decode_mb=8, max_upload_mb=1)
    assert "--max-decode-mb" in server.detect(blank_png(2000)).json()["detail"]
    assert server.detect(bytes(2**21)).status_code == 503
    with server.socket() as stream:
        stream.send(bytes(2**21))
        assert receive(stream)["status"] == 503
    assert server.detect(jpeg()).status_code == 200


def test_a_full_queue_answers_503_and_recovers(serve, pool):
    server = serve(max_queue=3)
    server.network.hold()
    held = [pool.submit(server.detect, jpeg(number)) for number in range(3)]
    wait_for(lambda: server.metric("requests_in_hand") == 3)
    refused = server.detect(jpeg())
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    server.network.gate.set()
    assert [number_of(request.result().json()) for request in held] == [0, 1, 2]
    assert server.metric('responses_total{status="503"}') == 1
    wait_for(lambda: server.metric('stage_seconds_count{stage="detect"}') == 3)


def test_the_request_of_a_client_that_left_is_not_worked_on(server, pool):
    server.network.hold()
    first = pool.submit(server.detect, jpeg())
    assert server.network.entered.wait(PATIENCE_S)
    with server.raw() as connection:
        connection.sendall(HEAD.format(len(jpeg())).encode() + jpeg())
        wait_for(lambda: server.metric("requests_in_hand") == 2)
    wait_for(lambda: server.metric("requests_in_hand") == 1)
    server.network.gate.set()
    assert first.result().status_code == 200
    wait_for(lambda: server.metric("decode_bytes") == 0)
    assert len(server.network.shapes) == 1


def probes(server):
    return {server.http.get(path).status_code for path in ("/healthz", "/readyz")}


@pytest.mark.parametrize(
    "failure", [lambda: InferenceError("the output is not finite"), lambda: KeyError("not finite")]
)
def test_probes_tell_of_a_failure_and_recover_with_no_traffic(server, failure):
    server.network.failure = failure
    response = server.detect(jpeg())
    assert (response.status_code, probes(server)) == (503, {503})
    assert "not finite" in response.json()["detail"]
    server.network.failure = None
    wait_for(lambda: probes(server) == {200})


def test_a_hang_is_told_to_probes_and_to_those_who_wait(serve):
    server = serve(hang_timeout=1)
    server.network.hold()
    assert "hung" in server.detect(jpeg()).json()["detail"]
    assert (server.detect(jpeg()).status_code, probes(server)) == (503, {503})
    server.network.gate.set()
    wait_for(lambda: probes(server) == {200} and server.metric("decode_bytes") == 0)


def test_the_model_route_reports_what_runs(server):
    model = server.http.get("/v1/model").json()
    assert (model["classes"], model["backend"], model["size"]) == (["red", "green", "blue"], "test", [320, 320])


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_and_no_departure_from_the_schema(server, tmp_path):
    pytest.importorskip("schemathesis")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    arguments = ["run", f"{server.url}/openapi.json", "--checks", checks, "--max-examples", "50", "--seed", "1"]
    script = "from schemathesis.cli import schemathesis; schemathesis()"
    arguments += ["--request-timeout", str(PATIENCE_S), "--suppress-health-check", "all"]
    run = subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert server.metric('responses_total{status="400"}') > 0  # some requests got past the parameters
