"""Read and write images and videos as uint8 RGB arrays."""

import itertools
import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps

MAX_PIXELS = 8192 * 8192
MAX_FRAMES = 2000
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
DECODERS = min(_CORES, 8)  # threads or processes that may decode files at once
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
VIDEO_SUFFIXES = (".mp4", ".mov", ".webm", ".mkv")
_SMALL = 240  # frames of fewer rows take less time to code than threads take to start
_BT601 = 6  # FFmpeg's AVCOL_SPC_SMPTE170M


def read_image(path: Path) -> np.ndarray:
    """The image as a viewer shows it: upright, 8-bit, and on white where it is transparent."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as file,
        ):
            _check_pixels(*file.size)
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if not image.has_transparency_data:
                return np.asarray(image.convert("RGB"))
            image = image.convert("RGBA")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read the image {path}: {getattr(error, 'strerror', None) or error}") from error
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"))


def write_image(path: Path, image: np.ndarray) -> None:
    Image.fromarray(image).save(path, compress_level=3, quality=85)


def shrunk_size(width: int, height: int, longest: int) -> tuple[int, int]:
    """The size with its longer side at most `longest`. It is never enlarged."""
    side = max(width, height, longest)
    return max(width * longest // side, 1), max(height * longest // side, 1)


@dataclass(frozen=True)
class Frame:
    """A decoded frame, `time` seconds after the first. It is converted to RGB only when asked for."""

    time: float
    _frame: av.VideoFrame
    _size: tuple[int, int]
    _converters: tuple[VideoReformatter, VideoReformatter]

    def rgb(self, longest: int | None = None) -> np.ndarray:
        scale, convert = self._converters
        if longest is None:
            frame = convert.reformat(self._frame, *self._size, "rgb24", threads=_threads(self._size[1]))
        else:  # shrinking first and converting after takes a third of the time of doing both at once
            form = self._frame.format.name if self._frame.format.name.startswith("yuv") else "rgb24"
            frame = scale.reformat(
                self._frame, *shrunk_size(*self._size, longest), form, interpolation="LANCZOS", threads=1
            )
            frame = convert.reformat(frame, format="rgb24", threads=1)
        return np.ascontiguousarray(np.rot90(frame.to_ndarray(), round(self._frame.rotation / 90)))


def read_frames(path: Path) -> Iterator[np.ndarray]:
    return (frame.rgb() for frame in read_timed(path))


def read_timed(path: Path) -> Iterator[Frame]:
    """Every frame in turn. A damaged or cut-off file is an error, since part of a clip would be misjudged."""
    try:
        # Given an open file and no protocols, FFmpeg can follow no address in a name or a playlist.
        with path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
            yield from _decode(container)
    except (av.FFmpegError, OSError, ValueError) as error:
        raise ValueError(f"cannot read the video {path}: {getattr(error, 'strerror', None) or error}") from error


def _decode(container: av.container.InputContainer) -> Iterator[Frame]:
    if not container.streams.video or container.streams.video[0].codec_context is None:
        raise ValueError("it has no video stream in a known format")
    stream = container.streams.video[0]
    stream.codec_context.options = {"err_detect": "explode"}
    size = stream.codec_context.width, stream.codec_context.height
    _check_pixels(*size)
    stream.codec_context.thread_count = _threads(size[1])
    converters = VideoReformatter(), VideoReformatter()
    packets, end, shown, start = 0, 0.0, 0, 0.0
    for packet in container.demux():
        if packet.pts is not None and packet.time_base:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        packets += packet.size > 0
        if max(packets, stream.frames) > MAX_FRAMES:
            raise ValueError(f"it has more than the limit of {MAX_FRAMES} frames")
        for frame in stream.decode(packet):
            if packet.is_corrupt or frame.is_corrupt:
                raise ValueError("a frame is damaged")
            time = shown / float(stream.guessed_rate or 25) if frame.time is None else frame.time
            start, shown = start if shown else time, shown + 1
            yield Frame(time - start, frame, size, converters)
    # MP4 and MOV state their frame count; Matroska and WebM only their duration.
    whole = packets >= stream.frames if stream.frames else end >= (container.duration or 0) / av.time_base - 0.25
    if not shown or not whole:
        raise ValueError(f"it is cut off after {packets} frames")


def write_video(path: str | Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """Near-lossless H.264 that browsers play. Sides must be even."""
    first = next(frames := iter(frames))
    with Path(path).open("wb") as file, av.open(file, "w", format="mp4") as container:
        # A fixed thread count makes the bytes the same on every machine with this encoder.
        options = {"crf": "12", "preset": "veryfast", "threads": str(_threads(len(first), 4))}
        stream = container.add_stream("libx264", rate=round(fps), options=options)
        codec = stream.codec_context
        codec.height, codec.width = first.shape[:2]
        codec.pix_fmt, codec.colorspace = "yuv420p", _BT601
        for frame in itertools.chain([first], frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def _threads(height: int, most: int = 0) -> int:
    """The thread count for frames of this height. To FFmpeg, 0 means one for each core."""
    return 1 if height < _SMALL else most


def _check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}x{height} is over the limit of 8192x8192 pixels in area")
