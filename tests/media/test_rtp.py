import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.links import encode
from support.clips import picture
from uavdet.media.decoder import Decoder
from uavdet.media.rtp import RtpPacket, demux_rtp, in_order, is_rtp


@pytest.fixture(scope="module", params=["h264", "hevc"])
def frames(request):
    """FFmpeg's datagrams for each of 30 frames, with a keyframe at 0 and 25."""
    return encode(map(picture, range(30)), request.param, rtp=True)


def decoded(datagrams):
    decoder = Decoder()
    packets = filter(None, (RtpPacket.parse(data, number / 100) for number, data in enumerate(datagrams)))
    pictures = [frame for coded in demux_rtp(in_order(packets)) for frame in decoder.decode(coded)]
    return {round(25 * frame.time_s): frame.damaged for frame in pictures}


def flat(frames):
    return [datagram for frame in frames for datagram in frame]


def test_each_frame_is_given_when_its_last_packet_comes(frames):
    assert decoded(flat(frames)) == dict.fromkeys(range(30), False)


def test_swapped_and_repeated_packets_are_no_loss(frames):
    datagrams = flat(frames)
    datagrams[20:22] = datagrams[21], datagrams[20], datagrams[21]
    assert decoded(datagrams) == dict.fromkeys(range(30), False)


@pytest.mark.parametrize("lost", [slice(0, 1), slice(-1, None), slice(None)])
def test_a_loss_marks_the_pictures_up_to_the_next_keyframe(frames, lost):
    frames = [list(frame) for frame in frames]
    del frames[10][lost]
    pictures = decoded(flat(frames))
    assert len(pictures) >= 28
    assert pictures == {number: 10 <= number < 25 for number in pictures}


def test_sound_reports_extensions_and_padding_change_nothing(frames):
    datagrams = []
    for number, data in enumerate(flat(frames)):
        datagrams.append(bytes([data[0] | 0x30]) + data[1:12] + b"\xbe\xde\0\1abcd" + data[12:] + b"\0\0\3")
        datagrams.append(struct.pack(">BBHII", 0x80, 97, number, 0, 5) + b"sound")
        datagrams.append(b"\x80\xc8\0\6" + bytes(24))
    assert decoded(datagrams) == dict.fromkeys(range(30), False)


def test_rtp_is_told_from_other_bytes(frames):
    assert is_rtp(flat(frames)[5:7])
    assert not is_rtp([b"\x80" * 100] * 8)


@given(st.lists(st.tuples(st.integers(0, 3), st.binary(max_size=12)), max_size=20))
def test_any_payloads_give_only_frames_that_start_with_a_start_code(tails):
    heads = [b"", b"\x78", b"\x7c", b"\x62\x01"]
    payloads = [b"\x67\x42", *(heads[kind] + tail for kind, tail in tails)]
    packets = [RtpPacket(1, number, number, True, payload, 0) for number, payload in enumerate(payloads)]
    coded = list(demux_rtp(packets))
    assert coded and all(bytes(frame.packet).startswith(b"\0\0\0\1") for frame in coded)
