"""Reads video files. Importing this is cheap: FFmpeg is loaded when the first file is opened."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uavdet.errors import ImageError

if TYPE_CHECKING:
    from av import Packet
    from av.container import InputContainer

    from uavdet.media.decoder import Frame

VIDEO_SUFFIXES = frozenset(
    ".264 .265 .avi .flv .h264 .h265 .hevc .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ts .webm .wmv".split()  # noqa: SIM905
)

_STATED_LENGTH = {"avi", "matroska", "mov"}  # other formats' lengths are estimates
_LENGTH_SLACK_S = 0.25


@dataclass(frozen=True)
class VideoInfo:
    frames: int | None  # for progress: it may be an estimate
    rate: float | None  # frames a second


def read_info(path: str | Path) -> VideoInfo:
    with open_video(path) as container:
        from uavdet.media.decoder import video_stream

        stream = video_stream(container)
        rate = float(stream.guessed_rate or 0)
        return VideoInfo(stream.frames or round(_length_s(container) * rate) or None, rate or None)


def read_frames(path: str | Path) -> Iterator[Frame]:
    """Every whole frame, in order. A damaged or cut-off file gives the frames that it can, then an ImageError."""
    from uavdet.media.decoder import Decoder, video_stream

    with open_video(path) as container:
        decoder = Decoder(video_stream(container))
        count = 0
        for packet in read_packets(container):
            for frame in decoder.decode(packet):
                count += 1
                yield frame
        if not count:
            raise ImageError("the video has no frame that can be decoded")
        if decoder.faults:
            raise ImageError(f"the video is damaged or cut off: {count} of {decoder.frames} frames could be decoded")


def read_packets(container: InputContainer) -> Iterator[Packet[Any] | None]:
    """The video's packets, then `None`, then an ImageError if the file is shorter than it says."""
    from uavdet.media.decoder import video_stream

    stream = video_stream(container)
    end_s = 0.0
    for packet in container.demux():  # every track counts towards the stated length
        if packet.pts is not None and packet.time_base:
            end_s = max(end_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.size and packet.stream.index == stream.index:
            yield packet
    yield None
    slack_s = max(_LENGTH_SLACK_S, 2 / float(stream.guessed_rate or 1))
    if container.format.name.split(",")[0] in _STATED_LENGTH and end_s < _length_s(container) - slack_s:
        raise ImageError(f"the video is cut off at {end_s:.1f} of {_length_s(container):.1f} seconds")


@contextmanager
def open_video(path: str | Path) -> Iterator[InputContainer]:
    """A local video file. FFmpeg's errors, in the block too, become ImageErrors."""
    import av

    from uavdet.media.decoder import open_container

    if not Path(path).exists():
        raise ImageError(f"cannot read {path}: no such file")
    if not Path(path).stat().st_size:
        raise ImageError("the video is empty")
    try:
        # The prefix keeps a colon in a name from being read as a protocol; the list keeps playlists off the network.
        with open_container(f"file:{path}", {"protocol_whitelist": "file"}) as container:
            yield container
    except av.FFmpegError as error:
        raise ImageError(f"not a video, or one that is cut off or damaged ({error.strerror})") from error


def _length_s(container: InputContainer) -> float:
    return (container.duration or 0) / 1e6
