import asyncio
import threading

import pytest
from websockets.exceptions import ConnectionClosed

from benchmarks.loopback import PATIENCE_S, finish, receive, vanish, wait_for
from support.patch_server import jpeg, number_of
from support.scenes import encode, scene
from uavdet_server.api import stream as stream_module
from uavdet_server.feeds.mailbox import Mailbox


def caught_up(stream):
    """Returns once the server has read all that was sent before."""
    stream.send("?")
    assert "binary" in receive(stream)["detail"]


def test_a_stream_goes_on_after_a_bad_image(server):
    with server.socket() as stream:
        replies = []
        for image in (jpeg(1), b"", jpeg(2)[:-300], jpeg(3)):
            stream.send(image)
            replies.append(receive(stream))
    assert [(reply["frame"], reply["dropped"]) for reply in replies] == [(0, 0), (1, 0), (2, 0), (3, 0)]
    assert (number_of(replies[0]), number_of(replies[3])) == (1, 3)
    assert "empty" in replies[1]["detail"] and "cut off" in replies[2]["detail"]


def test_the_newest_frame_wins_and_the_others_are_not_decoded(server):
    server.network.hold()
    with server.socket() as stream:
        stream.send(jpeg(0))
        assert server.network.entered.wait(PATIENCE_S)
        for number in range(1, 20):
            stream.send(jpeg(number))
        caught_up(stream)
        server.network.gate.set()
        results, summary = finish(stream)
    assert [(result["frame"], number_of(result), result["dropped"]) for result in results] == [(0, 0, 0), (19, 19, 18)]
    assert summary == {"end": True, "frames": 20, "answered": 2, "dropped": 18}
    assert (server.metric("stream_dropped_total"), server.metric("upload_bytes")) == (18, 0)
    assert server.metric('stage_seconds_count{stage="queue"}') == 2


def test_without_drops_every_frame_is_answered_in_order(server):
    with server.socket("/v1/stream?drop=false") as stream:
        for number in range(30):
            stream.send(b"bad" if number == 7 else jpeg(number))
        results, summary = finish(stream)
    assert [result["frame"] for result in results] == list(range(30))
    assert all(number_of(result) == result["frame"] for result in results if result["frame"] != 7)
    assert (results[7]["status"], summary["dropped"]) == (400, 0)


def test_streams_tile_only_when_asked_and_stills_by_default(server):
    large = encode(scene(2000, 1200, [(100, 100, 300, 300)]))
    passes = []
    for query in ("", "?tile=auto"):
        with server.socket(f"/v1/stream{query}") as stream:
            stream.send(large)
            receive(stream)
        passes.append(len(server.network.shapes) - sum(passes))
    server.detect(large)
    assert passes[0] == 1 < passes[1] == len(server.network.shapes) - sum(passes)


def test_a_stream_is_answered_between_the_passes_of_a_tiled_still(server, pool):
    server.network.hold()
    still = pool.submit(server.detect, encode(scene(2000, 1200, [])), tile=200)
    assert server.network.entered.wait(PATIENCE_S)
    with server.socket() as stream:
        stream.send(encode(scene(320, 64, [])))
        wait_for(lambda: server.metric('stage_seconds_count{stage="queue"}') == 2)
        server.network.gate.set()
        assert (receive(stream)["width"], still.result().json()["width"]) == (320, 2000)
    assert len(server.network.shapes) > 50
    assert [shape[1] for shape in server.network.shapes].index(64) < 4


def test_waiting_work_is_batched_and_each_caller_gets_its_own_result(serve, pool, monkeypatch):
    server, batches = serve(batch=4), []
    advance = server.detector.advance
    monkeypatch.setattr(server.detector, "advance", lambda jobs, most: (batches.append(len(jobs)), advance(jobs, most)))
    server.network.hold()
    requests = [pool.submit(server.detect, jpeg(0))]
    assert server.network.entered.wait(PATIENCE_S)  # a lone request waits for no other
    requests += [pool.submit(server.detect, jpeg(number)) for number in range(1, 7)]
    with server.socket() as stream:
        stream.send(jpeg(7))
        wait_for(lambda: server.metric('stage_seconds_count{stage="queue"}') == 8)
        server.network.gate.set()
        assert number_of(receive(stream)) == 7
    assert [number_of(request.result().json()) for request in requests] == list(range(7))
    assert batches[:2] == [1, 4]


def test_a_reader_that_never_reads_holds_up_nobody(server):
    crowd = encode(scene(320, 192, [(x, y, x + 4, y + 4) for x in range(0, 320, 8) for y in range(0, 192, 8)]), "PNG")
    with server.socket("/v1/stream?drop=false", max_queue=1) as slow:
        for _ in range(200):  # far more results than TCP's buffers hold
            slow.send(crowd)
        assert [number_of(server.detect(jpeg(number)).json()) for number in range(30)] == list(range(30))
        vanish(slow)
    wait_for(lambda: server.metric("decode_bytes") == 0 and len(server.server.server_state.tasks) == 0)


def test_a_slow_reader_keeps_the_newest_results_and_every_notice():
    mailbox = Mailbox()
    mailbox.put("stalled", "notice")
    for number in range(10):
        mailbox.put(number, "result")
    assert (mailbox.clear(), mailbox.discarded["result"]) == (["stalled", 6, 7, 8, 9], 6)


def test_text_messages_never_push_answers_out(server, monkeypatch):
    blocked, send_json = threading.Event(), stream_module.send_json

    async def send_later(socket, message):
        while not blocked.is_set():
            await asyncio.sleep(0.01)
        await send_json(socket, message)

    monkeypatch.setattr(stream_module, "send_json", send_later)  # as when the client's buffers are full
    with server.socket("/v1/stream?drop=false") as stream:
        for number in range(2):
            stream.send(jpeg(number))
        wait_for(lambda: server.metric('stage_seconds_count{stage="total"}') == 2)
        for _ in range(600):
            stream.send("ping")
        stream.send(jpeg(2))
        wait_for(lambda: server.metric('stage_seconds_count{stage="total"}') == 3)
        blocked.set()
        messages, summary = finish(stream)
    assert [number_of(message) for message in messages if "detections" in message] == [0, 1, 2]
    assert summary["dropped"] == 0 and len(messages) < 100


def test_a_stream_is_warned_once_when_its_pictures_are_shrunk_too_far(serve):
    with serve(manifest={"min_scale": 0.5}).socket("/v1/stream?drop=false") as stream:
        for width in (640, 1280, 1280):
            stream.send(encode(scene(width, 200, [])))
        results, _ = finish(stream)
    assert [result["scale"] for result in results] == [0.5, 0.25, 0.25]
    assert ["25%" in result.get("warning", "") for result in results] == [False, True, False]


def test_stopping_answers_the_work_in_hand(server, pool):
    server.network.hold()
    with server.socket() as stream:
        stream.send(jpeg(1))
        caught_up(stream)
        request = pool.submit(server.detect, jpeg(2))
        wait_for(lambda: server.metric("requests_in_hand") == 1)
        server.server.should_exit = True
        wait_for(server.service.draining.is_set)
        server.network.gate.set()
        assert (number_of(receive(stream)), number_of(request.result().json())) == (1, 2)
        with pytest.raises(ConnectionClosed, match="1012"):
            receive(stream)
