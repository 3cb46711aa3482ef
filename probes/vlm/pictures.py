"""Frames and images as the JPEG files that a VLM is sent."""

import io
import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from trajprobe.probes.media import IMAGE_SUFFIXES, Frame, read_image, read_timed, shrunk_size
from trajprobe.probes.vlm.timing import SLACK, ZOOM_FPS, ZOOM_REACH, grid, zoom

FRAME_SIDE, IMAGE_SIDE, QUALITY = 512, 768, 88
MAX_SECONDS = 60
_CAPTION = 24  # pixels above each tile of a contact sheet


@dataclass(frozen=True)
class Picture:
    caption: str
    jpeg: bytes


@dataclass(frozen=True)
class Film:
    """The time of each of a clip's frames, and the JPEG of each that a question may need."""

    times: Sequence[float]
    jpegs: Mapping[int, bytes]

    def pictures(self, frames: Iterable[int], of: str = "") -> list[Picture]:
        return [Picture(f"{of}global_frame {n}, {self.times[n]:.3f} s", self.jpegs[n]) for n in frames]

    def sampled(self, fps: float, of: str = "") -> list[Picture]:
        return self.pictures((shot.frame for shot in grid(self.times, fps)), of)

    @property
    def last(self) -> bytes:
        return self.jpegs[len(self.times) - 1]


def load_film(path: Path, rates: Iterable[float]) -> Film:
    """Decode a clip once, keeping the frames on the grids of these rates. A still image is a film of one frame."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return Film([0], {0: image_jpeg(read_image(path))})
    rates, times, jpegs = set(rates), list[float](), dict[int, bytes]()
    ending: deque[tuple[int, Frame]] = deque()  # a zoom on the last frame is off the grid, and known only at the end
    for number, frame in enumerate(read_timed(path, MAX_SECONDS)):
        if times and frame.time < times[-1]:
            raise ValueError(f"the timestamps of {path} run backwards")
        if not times or any(int((frame.time + SLACK) * fps) > int((times[-1] + SLACK) * fps) for fps in rates):
            jpegs[number] = _jpeg(Image.fromarray(frame.rgb(FRAME_SIDE)))
        times.append(frame.time)
        ending.append((number, frame))
        while ending[0][1].time < frame.time - ZOOM_REACH - 2 * SLACK:
            ending.popleft()
    wanted = {shot.frame for shot in zoom(times, times[-1:])[0]} if ZOOM_FPS in rates else {len(times) - 1}
    for number, frame in ending:
        if number in wanted and number not in jpegs:
            jpegs[number] = _jpeg(Image.fromarray(frame.rgb(FRAME_SIDE)))
    return Film(times, jpegs)


def image_jpeg(pixels: np.ndarray) -> bytes:
    image = Image.fromarray(pixels)
    return _jpeg(image.resize(shrunk_size(*image.size, IMAGE_SIDE), Image.Resampling.LANCZOS))


def contact_sheet(pictures: Sequence[Picture]) -> bytes:
    """The pictures in reading order, each under its caption."""
    tiles = [Image.open(io.BytesIO(picture.jpeg)) for picture in pictures]
    for tile in tiles:
        tile.thumbnail((FRAME_SIDE, FRAME_SIDE), Image.Resampling.LANCZOS)
    font = ImageFont.load_default(_CAPTION - 8)
    width = 4 + max(*(tile.width for tile in tiles), *(int(font.getlength(one.caption)) for one in pictures))
    height = _CAPTION + max(tile.height for tile in tiles)
    columns = min(math.ceil(math.sqrt(len(tiles) * height / width)), len(tiles))
    sheet = Image.new("RGB", (columns * width, math.ceil(len(tiles) / columns) * height), "white")
    for number, (tile, picture) in enumerate(zip(tiles, pictures, strict=True)):
        left, top = number % columns * width, number // columns * height
        ImageDraw.Draw(sheet).text((left, top + 3), picture.caption, "black", font)
        sheet.paste(tile, (left, top + _CAPTION))
    return _jpeg(sheet)


def _jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=QUALITY)
    return file.getvalue()
