"""A video file as the messages that a server's stream takes."""

from collections.abc import Generator
from pathlib import Path

import av
import simplejpeg

from uavdet.errors import ImageError
from uavdet.media.decoder import video_stream
from uavdet.media.video import open_video, read_frames, read_packets


def can_go_as_stored(path: str | Path) -> bool:
    with open_video(path) as container:
        stream = video_stream(container)
        first = next(packet for packet in container.demux(stream))
        fits = stream.codec_context.name in ("h264", "hevc") and first.pts is not None and not first.is_discard
    return fits and not next(iter(read_frames(path))).picture.rotation


class _Pieces(list[bytes]):
    def write(self, data: bytes) -> None:
        self.append(bytes(data))

    def take(self) -> bytes:
        data = b"".join(self)
        self.clear()
        return data


def transport_stream(path: str | Path) -> Generator[bytes, None, None]:
    pieces = _Pieces()
    with open_video(path) as container, av.open(pieces, "w", format="mpegts") as output:
        stream = output.add_stream_from_template(video_stream(container), opaque=True)
        for packet in read_packets(container):
            if packet is not None and packet.is_corrupt:
                raise ImageError("the video is damaged or cut off")
            if packet is not None:
                packet.stream = stream
                output.mux(packet)
                yield pieces.take()
    yield pieces.take()


def jpeg_images(path: str | Path, times: dict[int, float]) -> Generator[bytes, None, None]:
    for number, frame in enumerate(read_frames(path)):
        times[number] = frame.time_s
        yield simplejpeg.encode_jpeg(frame.pixels, quality=95)
