"""Read and write images and videos as uint8 RGB arrays."""

import io
import itertools
import os
import stat
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.stream import Disposition
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageCms, ImageOps

from trajprobe.probes.outside.damage import check_container, check_frame, stricter_decoder

MAX_PIXELS = 8192 * 8192
MAX_FRAMES = 5000
MAX_SECONDS = 600
MAX_FILE_BYTES = 2 * 10**9
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
DECODERS = min(_CORES, 8)  # threads or processes that may decode files at once
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
VIDEO_SUFFIXES = (".mp4", ".mov", ".webm", ".mkv")
_SMALL = 240  # frames of fewer rows take less time to code than threads take to start
_BT601 = 6  # FFmpeg's AVCOL_SPC_SMPTE170M
_HDR = (16, 18)  # AVCOL_TRC_SMPTE2084 and AVCOL_TRC_ARIB_STD_B67
_CONTAINERS = "mov,matroska,avi"  # those in which a cut can be noticed
_MOST_CODED = str(2 * MAX_PIXELS)  # for FFmpeg, which counts padding, and sees frames that outgrow the header
_ROUNDED_SECONDS = 0.25  # a stated duration may be this far beyond the last packet
_HIDES_FRAMES = ("vp8", "mpeg4")  # codecs that may give no picture for a sound packet


def check_file(path: Path) -> None:
    """Before an image or video is opened or copied. `reading` adds its name to the error."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
        raise ValueError("it is not a file")
    if status.st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is over the limit of {MAX_FILE_BYTES / 10**9:g} GB")


@contextmanager
def reading(kind: str, path: Path) -> Iterator[None]:
    """Whatever the libraries find wrong with the file becomes a ValueError that names it."""
    try:
        yield
    except Exception as error:  # on damage, Pillow also raises IndexError, RuntimeError and more
        raise ValueError(f"cannot read the {kind} {path}: {getattr(error, 'strerror', None) or error}") from error


def read_image(path: Path) -> np.ndarray:
    """The image as a viewer shows it: upright, 8-bit, and on white where it is transparent."""
    with reading("image", path), warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        check_file(path)
        with Image.open(path) as file:
            _check_pixels(*file.size)
            file.verify()  # loading ignores a PNG's checksums
        with Image.open(path) as file:
            if file.format != "MPO" and getattr(file, "is_animated", False):  # MPO is a camera's JPEG with a preview
                raise ValueError("it is an animation; save it as one picture, or as an mp4 video")
            image = _eight_bit(ImageOps.exif_transpose(file))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return np.asarray(image.convert("RGB"))


def _eight_bit(image: Image.Image) -> Image.Image:
    """For the modes that Pillow would convert wrongly: it clips deep grey to white, and ignores what inks look like."""
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        try:
            inks, screen = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
            if inks.profile.xcolor_space != "CMYK":  # left over from before the image was converted
                return image
            intent, flags = ImageCms.Intent.RELATIVE_COLORIMETRIC, ImageCms.Flags.BLACKPOINTCOMPENSATION
            return ImageCms.buildTransform(inks, screen, "CMYK", "RGB", intent, flags).apply(image)
        except ImageCms.PyCMSError as error:
            raise ValueError("its colour profile is damaged") from error
    if image.mode == "F" or (image.mode == "I" and image.info.get("compression")):  # TIFF's, which state no range
        raise ValueError("it has 32 bits a channel; save it with 8 or 16")
    if image.mode.startswith("I"):
        grey = np.asarray(image)
        opacity = 255 * (grey != image.info.get("transparency"))
        return Image.fromarray(np.dstack([grey >> 8, opacity]).astype(np.uint8))
    return image


def write_image(path: Path, image: np.ndarray) -> None:
    Image.fromarray(image).save(path, compress_level=3, quality=85)


def shrunk_size(width: int, height: int, longest: int) -> tuple[int, int]:
    """The size with its longer side at most `longest`. It is never enlarged."""
    side = max(width, height, longest)
    return max(width * longest // side, 1), max(height * longest // side, 1)


@dataclass(frozen=True)
class _Turn:
    """How a player turns and mirrors the stored frames: axes are swapped or not, then each is stepped by 1 or -1."""

    swapped: bool = False
    down: int = 1
    across: int = 1

    @classmethod
    def of(cls, frame: av.VideoFrame) -> _Turn:
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls()
        # The pixel stored at (x, y) is shown at (ax + cy, bx + dy).
        a, b, _, c, d = np.sign(np.round(np.frombuffer(bytes(matrix), np.int32)[:5] / 65536, 2)).astype(int).tolist()
        if a and d and not (b or c):
            return cls(False, d, a)
        if b and c and not (a or d):
            return cls(True, b, c)
        raise ValueError("its rotation is not by a right angle")

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((pixels.swapaxes(0, 1) if self.swapped else pixels)[:: self.down, :: self.across])


@dataclass(frozen=True)
class Frame:
    """A decoded frame, `time` seconds after the first. It is converted to RGB only when asked for."""

    time: float
    _frame: av.VideoFrame
    _size: tuple[int, int]
    _turn: _Turn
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
        return self._turn(frame.to_ndarray())


def read_frames(path: Path) -> Iterator[np.ndarray]:
    return (frame.rgb() for frame in read_timed(path))


def read_timed(path: Path, seconds: float = MAX_SECONDS) -> Iterator[Frame]:
    """Every frame in turn, of a clip that lasts at most `seconds`.

    A damaged or cut-off file is an error, since part of a clip would be misjudged. The limits and the container are
    checked before the first frame is decoded.
    """
    with reading("video", path):
        check_file(path)
        with path.open("rb") as file:
            with _video_stream(file) as (container, stream):
                size, kind = _shown_size(stream), container.format.name
                expected, blocks, ends_early = _survey(container, stream, seconds)
            check_container(file, kind, blocks, ends_early)
            with _video_stream(file) as (container, stream):
                yield from _decode(container, stream, size, expected)


@contextmanager
def _video_stream(file: BinaryIO) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
    # Given an open file and no protocols, FFmpeg can follow no address in a name or a playlist.
    options = {"protocol_whitelist": "none", "format_whitelist": _CONTAINERS, "max_pixels": _MOST_CODED}
    file.seek(0)
    try:
        container = av.open(file, "r", options=options)
    except (av.FFmpegError, OSError) as error:
        raise ValueError("it is cut off, damaged, or not an mp4, mov, webm, mkv or avi file") from error
    with container:
        videos = (one for one in container.streams.video if Disposition.attached_pic not in one.disposition)
        if (stream := next(videos, None)) is None or stream.codec_context is None:
            raise ValueError("it has no video stream in a known format")
        yield container, stream


def _shown_size(stream: av.VideoStream) -> tuple[int, int]:
    """In square pixels, before any turn."""
    codec, aspect = stream.codec_context, float(stream.sample_aspect_ratio or 1)
    if not (codec.width and codec.height and 0.2 <= aspect <= 5):
        raise ValueError("its header is damaged")
    size = max(round(codec.width * aspect), 1), codec.height
    _check_pixels(max(codec.width, size[0]), codec.height)
    return size


def _survey(container: av.container.InputContainer, stream: av.VideoStream, seconds: float) -> tuple[int, int, bool]:
    """Go through the packets without decoding.

    Gives the least number of frames to expect, the number of blocks, and whether they end before the stated duration.
    """
    codec, indexed = stream.codec_context.codec.canonical_name, len(stream.index_entries)
    packets, places, first, times, end = 0, set(), None, list[int](), 0.0
    for packet in container.demux():
        if not packet.size:
            continue
        places.add(packet.pos)
        if packet.pts is not None and packet.time_base:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        if max(packets := packets + 1, indexed) > MAX_FRAMES:
            raise ValueError(f"it has more than the limit of {MAX_FRAMES} frames")
        if packet.is_corrupt:
            raise ValueError(f"it is cut off or damaged at frame {packets}")
        check_frame(codec, bytes(packet))
        first = packet.pts if first is None else first
        # A clip that was trimmed without coding it again holds frames before its start, which are not shown.
        if packet.pts is not None and first is not None and packet.pts >= first and not packet.is_discard:
            times.append(packet.pts)
    if packets < indexed:
        raise ValueError(f"it is cut off after {packets} frames")
    if times and (lasts := float((max(times) - min(times)) * (stream.time_base or 0))) > seconds:
        raise ValueError(f"it lasts {lasts:,.1f} s, over the limit of {seconds:g} s")
    ends_early = end < (container.duration or 0) / av.time_base - _ROUNDED_SECONDS
    return 1 if codec in _HIDES_FRAMES else max(len(times), 1), len(places), ends_early


def _decode(
    container: av.container.InputContainer, stream: av.VideoStream, size: tuple[int, int], expected: int
) -> Iterator[Frame]:
    converters, turn, shown, start = (VideoReformatter(), VideoReformatter()), _Turn(), 0, 0.0
    for frame in _frames(container, stream):
        if frame.is_corrupt:
            raise ValueError(f"frame {shown + 1} is damaged")
        if frame.color_trc in _HDR:
            raise ValueError("it is HDR, whose colours would be misread; save it as SDR")
        time = shown / float(stream.guessed_rate or 25) if frame.time is None else frame.time
        if not shown:
            start, turn = time, _Turn.of(frame)
        shown += 1
        yield Frame(time - start, frame, size, turn, converters)
    if shown < expected:
        raise ValueError(f"only {shown} of its {expected} frames can be decoded")


def _frames(container: av.container.InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    codec = stream.codec_context
    codec.options = {"err_detect": "explode+crccheck", "max_pixels": _MOST_CODED}
    # With threads within a frame, H.264's decoder does not notice that part of one is missing.
    codec.thread_count = 1 if codec.name == "h264" else _threads(codec.height)
    stricter = stricter_decoder(codec)
    for packet in container.demux(stream):
        yield from stream.decode(packet)
        if stricter:
            stricter.decode(packet)


def write_video(path: str | Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """Near-lossless H.264 that browsers play. Sides must be even."""
    first = next(frames := iter(frames))
    with Path(path).open("wb") as file, av.open(file, "w", format="mp4") as container:
        # Both make the bytes the same each time, and on every machine. With AVX-512, x264's defaults do not.
        repeatable = {"threads": str(_threads(len(first), 4)), "x264-params": "cpu-independent=1"}
        options = {"crf": "12", "preset": "veryfast", **repeatable}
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
