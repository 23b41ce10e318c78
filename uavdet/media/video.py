"""Reads video files, and images of several pages. Importing this is cheap: FFmpeg is loaded with the first file."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from uavdet.errors import ImageError
from uavdet.media.images import read_pages, read_start
from uavdet.media.integrity import is_whole

if TYPE_CHECKING:
    from av.container import InputContainer

    from uavdet.media.decoder import Decoder, Frame
    from uavdet.media.demux import CodedFrame

VIDEO_SUFFIXES = frozenset(
    ".264 .265 .3g2 .3gp .asf .avi .dav .f4v .flv .h264 .h265 .hevc .ivf .m2t .m2ts .m2v .m4v .mjpeg .mjpg .mkv .mov "  # noqa: SIM905
    ".mp4 .mpeg .mpg .mts .mxf .nut .ogv .qt .ts .vob .webm .wmv".split()
)

_STATED_LENGTH = {"avi", "matroska", "mov"}  # other formats' lengths are estimates
_LENGTH_SLACK_S = 0.25
_PAGE_RATE = 1.0


@dataclass(frozen=True)
class VideoInfo:
    frames: int | None  # for progress: it may be an estimate
    rate: float | None  # frames a second


def read_info(path: str | Path) -> VideoInfo:
    from uavdet.media.demux import video_stream

    if read_pages(path):
        return VideoInfo(None, _PAGE_RATE)
    with open_video(path) as container:
        stream = video_stream(container)
        rate = float(stream.guessed_rate or 0)
        return VideoInfo(stream.frames or round(_length_s(container) * rate) or None, rate or None)


def read_frames(path: str | Path) -> Iterator[Frame]:
    """Every frame that can be decoded, in order. Then an ImageError, if the file holds any other picture."""
    from av import VideoFrame

    from uavdet.media.decoder import Decoder, Frame

    if pages := read_pages(path):
        for index, pixels in enumerate(pages):
            yield Frame(VideoFrame.from_ndarray(pixels, "rgb24"), index, index / _PAGE_RATE, _pixels=pixels)
        return
    decoder = Decoder()
    faults = []
    try:
        for coded in read_coded(path):
            yield from decoder.decode(coded)
    except ImageError as error:
        faults.append(str(error))
    yield from decoder.decode(None)
    if (decoder.frames or not faults) and (fault := decoding_fault(decoder)):
        faults.append(fault)
    if faults:
        raise ImageError("; ".join(faults))


def decoding_fault(decoder: Decoder) -> str | None:
    """What a decoder that has reached the end could not show."""
    if decoder.lost == decoder.frames:
        return "the video has no frame that can be decoded"
    return describe_loss(decoder.frames, decoder.lost, decoder.damaged)


def describe_loss(frames: int, lost: int, damaged: int) -> str | None:
    counts = [f"{lost} could not be decoded"] if lost else []
    if damaged:
        counts.append(f"{damaged} had damage concealed")
    if not counts:
        return None
    return f"the video is damaged, cut off or starts between keyframes: of {frames} frames, {' and '.join(counts)}"


def read_coded(path: str | Path) -> Generator[CodedFrame, None, None]:
    """The main track's coded frames. Then an ImageError, if the file is cut off or has other video tracks."""
    from uavdet.media.demux import demux_bytes

    others: dict[str, None] = {}
    with open_video(path) as container, Path(path).open("rb") as file:
        is_transport_stream = container.format.name == "mpegts"
        for coded in demux_bytes(file.read, "mpegts", {}) if is_transport_stream else _demux_file(container, path):
            others |= dict.fromkeys(coded.track.others)
            yield coded
    if others:
        hint = "Copy it to a file of its own: ffmpeg -i FILE -map 0:TRACK -c copy OUT.mkv"
        raise ImageError(f"other video was not looked at: {', '.join(others)}. {hint}")


def _demux_file(container: InputContainer, path: str | Path) -> Iterator[CodedFrame]:
    from uavdet.media.demux import CodedFrame, Track, video_stream

    stream = video_stream(container)
    track = Track.of(stream)
    end_s = 0.0
    for packet in container.demux():  # every track counts towards the stated length
        if packet.pts is not None and packet.time_base:
            end_s = max(end_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.size and packet.stream_index == stream.index:
            yield CodedFrame(track, packet, packet.is_corrupt)
    kind = container.format.name.split(",")[0]
    slack_s = max(_LENGTH_SLACK_S, 2 / float(stream.guessed_rate or 1))
    if kind in _STATED_LENGTH and end_s < _length_s(container) - slack_s:
        raise ImageError(f"the video is cut off at {end_s:.1f} of {_length_s(container):.1f} seconds")
    if not is_whole(path, kind):
        raise ImageError(f"the video is cut off or damaged: what could be read ends at {end_s:.1f} seconds")


@contextmanager
def open_video(path: str | Path) -> Iterator[InputContainer]:
    """A local video file. FFmpeg's errors, in the block too, become ImageErrors."""
    import av

    from uavdet.media.demux import open_container

    start = read_start(path)
    if not start:
        raise ImageError("the video is empty")
    # Bare or multipart MJPEG. By the name .jpg, FFmpeg would read one frame.
    kind = "mjpeg" if start.startswith((b"\xff\xd8\xff", b"--")) else None
    try:
        # The prefix keeps a colon in a name from being read as a protocol; the list keeps playlists off the network.
        with open_container(f"file:{path}", {"protocol_whitelist": "file"}, format=kind) as container:
            yield container
    except av.FFmpegError as error:
        raise ImageError(f"not a video, or one that is cut off or damaged ({error.strerror})") from error


def _length_s(container: InputContainer) -> float:
    return (container.duration or 0) / 1e6
