import pytest
from websockets.exceptions import InvalidStatus

from benchmarks.loopback import receive, wait_for
from support.patch_server import jpeg, number_of
from uavdet_server.api import serving


def handshake(server, path="/v1/stream", **arguments):
    try:
        with server.socket(path, **arguments):
            return 101
    except InvalidStatus as error:
        return error.response.status_code


def test_the_key_covers_all_but_the_probes(serve):
    server = serve(api_key="k3y")
    for path in ("/", "/v1/model", "/v1/sources", "/metrics", "/openapi.json"):
        assert server.http.get(path).status_code == 401
        assert server.http.get(path, headers={"Authorization": "Bearer k3"}).status_code == 401
        assert server.http.get(path, headers={"Authorization": "Bearer k3y"}).status_code == 200
    assert server.detect(jpeg()).status_code == 401
    assert server.http.post("/v1/detect", content=jpeg(), headers={"X-API-Key": "k3y"}).status_code == 200
    assert server.http.get("/healthz").status_code == server.http.get("/readyz").status_code == 200
    assert handshake(server) == handshake(server, "/v1/sources/a") == handshake(server, "/v1/stream?api_key=%ff") == 401
    assert handshake(server, additional_headers={"Authorization": "Bearer k3y"}) == 101
    with server.socket("/v1/stream?api_key=k3y") as stream:
        stream.send(jpeg(2))
        assert number_of(receive(stream)) == 2


def test_other_origins_are_refused_unless_listed(serve):
    server = serve(allow_origin=["http://localhost:3000"])
    for origin in ("http://localhost:3001", "null"):
        assert handshake(server, origin=origin) == 403
        assert server.http.post("/v1/detect", content=jpeg(), headers={"Origin": origin}).status_code == 403
    assert handshake(server, origin=server.url) == handshake(server, origin="http://localhost:3000") == 101
    listed = server.http.post("/v1/detect", content=jpeg(), headers={"Origin": "http://localhost:3000"})
    assert (listed.status_code, listed.headers["Access-Control-Allow-Origin"]) == (200, "http://localhost:3000")


def test_with_no_key_only_loopback_names_are_served(server):
    def status(host):
        return server.http.get("/v1/model", headers={"Host": host}).status_code

    assert {status(host) for host in ("localhost:8000", "127.0.0.1", "[::1]:8000")} == {200}
    assert {status(host) for host in ("site.example:8000", "127.0.0.1.site.example")} == {403}


@pytest.mark.parametrize("limit", ["max_streams", "max_connections"])
def test_connections_are_limited_and_probes_still_answer(serve, limit):
    server = serve(**{limit: 2})
    with server.socket(), server.socket():
        assert handshake(server) == 503
        assert server.http.get("/healthz").status_code == 200
    wait_for(lambda: handshake(server) == 101)


def test_a_socket_that_sends_no_request_is_closed(server, monkeypatch):
    monkeypatch.setattr(serving, "_FIRST_REQUEST_S", 0.2)
    with server.raw() as connection:
        assert connection.recv(1) == b""


def test_a_senseless_handshake_is_refused(server):
    for query in ("conf=9", "format=hls", "drop=maybe", "classes=cat", "url=clip.mp4"):
        assert handshake(server, f"/v1/stream?{query}") == 422
    assert handshake(server, "/v1/sources/clip.mp4") == 404


@pytest.mark.parametrize("settings", [{}, {"api_key": "k3y"}])
def test_a_route_called_in_the_wrong_way_is_no_server_error(serve, settings):
    server = serve(**settings)
    for path in ("/", "/viewer/viewer.js", "/healthz", "/v1/detect", "/absent"):
        assert 400 <= handshake(server, path) < 500, path
    for path in ("/v1/stream", "/v1/detect", "/viewer/%00", "/viewer/..%2Fapp.py", "/viewer/" + "a" * 999):
        assert 400 <= server.http.get(path).status_code < 500, path
