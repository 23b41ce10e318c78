from collections import Counter
from unittest.mock import Mock

import pytest

from uavdet.options import Options
from uavdet_server.scheduling.lanes import FairQueue, Lane, Ticket, TicketState
from uavdet_server.scheduling.memory import Cost

SMALL, LARGE = Cost(10, large=False), Cost(300, large=True)


def added(queue, lane):
    ticket = Ticket(lane, bytes, Options(), None, 0)
    queue.add(ticket)
    return ticket


def decode_all(queue, costs):
    while ticket := queue.next_to_decode():
        queue.start_decoding(ticket)
        if queue.reserve(ticket, costs.get(ticket, SMALL)):
            queue.make_ready(ticket)


def finish_all(queue):
    finished = []
    while ticket := queue.next_to_finish():
        queue.start_finishing(ticket)
        queue.release(ticket)
        finished.append(ticket)
    return finished


@pytest.mark.parametrize("batch", [1, 2, 8])
def test_streams_get_even_shares_beside_endless_tiled_stills(batch):
    queue, detector = FairQueue(2 * batch, large_slots=2, memory=1000), Mock(batch=batch, workers=1)
    requests = Lane(detector)
    streams = [Lane(detector, live=True) for _ in range(4)]
    stills = {added(queue, requests): LARGE for _ in range(10)}
    passes = Counter()
    for lane in streams:
        added(queue, lane)
    for _ in range(200):
        decode_all(queue, stills)
        assert queue.memory_used <= 1000
        tickets = queue.start_batch()
        assert len(tickets) == min(batch, 6)
        for ticket in tickets:
            passes[ticket.lane] += 1
            queue.count_pass(ticket)
            (queue.make_ready if ticket in stills else queue.make_detected)(ticket)
        for ticket in finish_all(queue):
            added(queue, ticket.lane)
    shares = [passes[lane] for lane in streams]
    assert max(shares) - min(shares) <= 1
    assert min(shares) >= 0.45 * passes[requests] > 0


@pytest.mark.parametrize("batches", [(1, 1), (8, 1), (2, 8)])
def test_lanes_of_two_models_get_even_shares_and_never_one_batch(batches):
    queue = FairQueue(2 * max(batches), large_slots=2, memory=1000)
    colour, thermal = (Mock(batch=batch, workers=1) for batch in batches)
    lanes = [Lane(detector, live=True) for detector in (colour, colour, thermal)]
    passes = Counter()
    for lane in lanes:
        added(queue, lane)
    for _ in range(90):
        decode_all(queue, {})
        tickets = queue.start_batch()
        assert len({ticket.lane.detector for ticket in tickets}) == 1
        for ticket in tickets:
            passes[ticket.lane] += 1
            queue.count_pass(ticket)
            queue.make_detected(ticket)
        for ticket in finish_all(queue):
            added(queue, ticket.lane)
    shares = [passes[lane] for lane in lanes]
    assert max(shares) - min(shares) <= 1


def test_a_small_request_overtakes_stills_that_wait_for_memory():
    queue, requests = FairQueue(2, large_slots=8, memory=700), Lane(Mock(batch=1, workers=1))
    stills = {added(queue, requests): LARGE for _ in range(5)}
    small = added(queue, requests)
    decode_all(queue, stills)
    assert (len(requests.ready), small.state, queue.memory_used) == (3, TicketState.READY, 610)


@pytest.mark.parametrize("ordered", [False, True])
def test_only_an_ordered_lane_waits_for_its_earlier_tickets(ordered):
    queue, lane = FairQueue(2, large_slots=2, memory=1000), Lane(Mock(batch=2, workers=1), ordered=ordered)
    first, second = added(queue, lane), added(queue, lane)
    decode_all(queue, {})
    queue.start_batch()
    queue.make_detected(second)
    finished = finish_all(queue)
    queue.make_detected(first)
    finished += finish_all(queue)
    assert finished == ([first, second] if ordered else [second, first])
    assert (first.state, queue.memory_used) == (TicketState.DONE, 0)
