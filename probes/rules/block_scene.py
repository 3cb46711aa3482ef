"""A first frame with blocks that move, such as tiles or bars: their colours, and the scene without them."""

import cv2
import numpy as np

from trajprobe.probes.rules.camera import grey
from trajprobe.probes.rules.footage import Reference, Window
from trajprobe.probes.rules.regions import blur, depth, erode, grow, joined_to, length, union

WORKING_AREA = 214 * 120
CONTRAST = 60  # the least by which a block or a landmark stands out from the table
LEAST_ANGLE = 15  # between the hues of two blocks
SAME_HUE = 12  # the most between parts of one
LEAST_WIDTH = 6  # of a block, in working pixels


def angle(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Degrees from each colour in `one` to `other`, all less the table's. Blur and fading leave it as it is."""
    return np.degrees(np.arccos((one @ other / (length(one) * length(other) + 1e-6)).clip(-1, 1)))


def filled(mask: np.ndarray, most: float = np.inf) -> np.ndarray:
    """The mask without its holes of up to this area, such as a tile's number."""
    result = mask.astype(np.uint8)
    for outline in cv2.findContours(result, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        if 0 < cv2.contourArea(outline, oriented=True) <= most:  # holes run the other way round than outlines
            cv2.drawContours(result, [outline], 0, 1, cv2.FILLED)
    return result.view(bool)


class Picture:
    """The first frame at working size."""

    def __init__(self, first_frame: np.ndarray) -> None:
        height, width = first_frame.shape[:2]
        self.frame = first_frame
        self.window = Window.around((0, 0, width, height), (width * height / WORKING_AREA) ** 0.5)
        self.pixels = self.window.shrink(first_frame).astype(np.float32)

    def locate(self, fractions: object) -> np.ndarray:
        """Working (x, y) for fractions of the picture's width and height."""
        return self.window.from_picture(np.array(fractions) * self.frame.shape[1::-1] - 0.5)

    def square(self, centre: np.ndarray, reach: float | np.ndarray) -> np.ndarray:
        """A mask of the pixels that are at most this far from a point, across and down."""
        y, x = np.indices(self.pixels.shape[:2])
        return (abs(np.dstack([x, y]) - centre) <= reach).all(2)

    def colour(self, mask: np.ndarray) -> np.ndarray:
        return np.median(self.pixels[mask], axis=0)


class _Landmarks(Reference):
    """Measures blur and drift on what stands still alone, since most of the rest may move."""

    def __init__(self, picture: Picture, still: np.ndarray) -> None:
        self._still = np.random.default_rng(0).permutation(np.flatnonzero(still))[:2048]
        super().__init__(picture.frame, picture.window)

    def _probe(self, image: np.ndarray) -> np.ndarray:
        return image.reshape(-1, 3).take(self._still, axis=0)


class BlockScene:
    """`spots` has a mask for each block that lies mostly on it. `inks` are the blocks' colours less the table's."""

    def __init__(self, picture: Picture, table: np.ndarray, spots: dict[str, np.ndarray]) -> None:
        self.names, self.pixels, self.window, self.table = list(spots), picture.pixels, picture.window, table
        self.inks = np.array([picture.colour(spot) - table for spot in spots.values()], np.float32)
        self._check_colours()
        standing, bodies = self.pixels - table, []
        for ink, spot in zip(self.inks, spots.values(), strict=True):
            own = (angle(standing, ink) < SAME_HUE) & (standing @ ink > ink @ ink / 2)
            thick = grow(erode(own.view(np.uint8), 1).view(bool), 2)  # a dark outline may have any hue
            bodies.append(filled(joined_to(own & thick, spot)))
        widths = [2 * float(depth(body).max()) for body in bodies]
        self.unit = min(widths)  # the width of the narrowest block
        if self.unit < LEAST_WIDTH:
            raise ValueError(f"{self.names[np.argmin(widths)]} is too thin to follow, or not of one plain colour")
        self.bodies = union(bodies, self.pixels)
        rims = grow(self.bodies, 2)
        self.landmarks = (length(standing) > CONTRAST) & ~grow(self.bodies, 0.25 * self.unit)
        if self.landmarks.mean() < 0.01:
            raise ValueError("the first frame has no tray or frame that stands out and stays still, to measure blur by")
        self.reference = _Landmarks(picture, grow(self.landmarks, 9) & ~rims)
        halo = blur(np.dstack(bodies) @ self.inks, self.reference.own_blur)  # wide, if the first frame is a soft one
        self.empty = np.where(rims[..., None], table, self.pixels - halo).astype(np.float32)
        # The camera's drift is found from the landmarks' edges, so the blocks must have none.
        self.reference.template = grey(self.empty + blur(self.pixels - self.empty, self.unit / 2))

    def _check_colours(self) -> None:
        for index, (name, ink) in enumerate(zip(self.names, self.inks, strict=True)):
            if length(ink) < CONTRAST:
                raise ValueError(f"the first frame shows nothing but the table where the rules put {name}")
            if len(alike := np.flatnonzero(angle(self.inks[:index], ink) < LEAST_ANGLE)):
                raise ValueError(f"{self.names[alike[0]]} and {name} are too alike; each needs a hue of its own")
