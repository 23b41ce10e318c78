"""A video file as the messages that a server's stream takes."""

from collections.abc import Generator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import av
import simplejpeg

from uavdet.errors import ImageError
from uavdet.media.demux import video_stream
from uavdet.media.images import read_pages
from uavdet.media.video import open_video, read_coded, read_frames

_PIECE_BYTES = 2**16


def can_go_as_stored(path: str | Path) -> bool:
    if read_pages(path):
        return False
    with closing(read_coded(path)) as frames:
        first = next(frames, None)
    if first is None or first.track.context.name not in ("h264", "hevc") or first.track.others:
        return False
    if first.packet.pts is None or first.packet.is_discard:
        return False
    return not next(iter(read_frames(path))).picture.rotation


class _Pieces(list[bytes]):
    def write(self, data: bytes) -> None:
        self.append(bytes(data))

    def take(self) -> bytes:
        data = b"".join(self)
        self.clear()
        return data


def transport_stream(path: str | Path) -> Generator[bytes, None, None]:
    with open_video(path) as container, Path(path).open("rb") as file:
        if container.format.name == "mpegts":
            yield from iter(partial(file.read, _PIECE_BYTES), b"")
        else:
            yield from _remuxed(path, video_stream(container))


def _remuxed(path: str | Path, template: av.VideoStream) -> Generator[bytes, None, None]:
    pieces = _Pieces()
    fault = None
    last_dts = None
    shift = 0  # the muxer refuses a clock that goes back
    with av.open(pieces, "w", format="mpegts") as output:
        stream = output.add_stream_from_template(template, opaque=True)
        try:
            for coded in read_coded(path):
                packet = coded.packet
                if coded.damaged:
                    fault = ImageError("the video is damaged or cut off")
                if packet.dts is not None and packet.pts is not None:
                    if last_dts is not None and packet.dts + shift <= last_dts:
                        shift = last_dts + (packet.duration or 1) - packet.dts
                    packet.pts += shift
                    packet.dts = last_dts = packet.dts + shift
                packet.stream = stream
                output.mux(packet)
                yield pieces.take()
        except ImageError as error:  # what the muxer holds must still go
            fault = error
    yield pieces.take()
    if fault:
        raise fault


def jpeg_images(path: str | Path, fields: dict[int, dict[str, Any]]) -> Generator[bytes, None, None]:
    """`fields` gets what the server cannot know of each image, by its number."""
    for number, frame in enumerate(read_frames(path)):
        fields[number] = {"frame": frame.index, "time_s": round(frame.time_s, 4)}
        if frame.damaged:
            fields[number]["damaged"] = True
        yield simplejpeg.encode_jpeg(frame.pixels, quality=95)
