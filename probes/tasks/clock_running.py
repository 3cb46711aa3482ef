"""The `clock_running` task: an analogue clock runs forward by a stated time."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import cv2
import numpy as np

from trajprobe.probes.records import Look
from trajprobe.probes.rules.clock_running import ClockRules
from trajprobe.probes.task_rules import Colour
from trajprobe.probes.tasks.canvas import RED, Canvas, arc, lay, lighting, polygon_mask, stroke, to_uint8
from trajprobe.probes.tasks.props import BLUE, put

WALL: dict[Look, Colour] = {"shaded": (196, 191, 180), "line": (255, 255, 255)}
DIAL: dict[Look, Colour] = {"shaded": (240, 236, 226), "line": (255, 255, 255)}
INK: dict[Look, Colour] = {"shaded": (52, 51, 49), "line": (0, 0, 0)}
RADIUS = 0.44  # of the dial, in picture heights
# Each hand's colour, its length and width in dial radii, and the minutes in which it goes round.
HANDS = {"minute": (RED, 0.68, 0.075, 60), "hour": (BLUE, 0.42, 0.13, 720)}
# The least and the most minutes to run. Nine frames can show little more than one turn.
MINUTES = {
    "wide": {"lv1": (20, 45), "lv2": (60, 115), "lv3": (125, 200)},
    "mini": {"lv1": (20, 30), "lv2": (35, 50), "lv3": (55, 70)},
}
PROMPTS = {
    "wide": "A wall clock seen from straight ahead, in time-lapse. It runs forward by exactly {span} and then stops. "
    "The long red minute hand turns smoothly clockwise, and the short blue hour hand follows at a twelfth of its "
    "speed. Neither hand jumps or turns back, and no other hand appears. The dial and the camera stay still.",
    "mini": "Clock: run both hands forward by {span}.",
}
RUBRIC = (
    "Run the clock forward by the stated time.",
    "Neither hand turns backwards.",
    "The hour hand moves a twelfth as far as the minute hand, at all times.",
    "The hands turn continuously, without jumps.",
    "There is one hour hand and one minute hand.",
    "Neither hand disappears.",
    "The dial and its surroundings stay as they are.",
)


@dataclass(frozen=True)
class Clock:
    """Times are in minutes after twelve. The task is to run for `minutes`, and the frames run for `played`."""

    canvas: Canvas
    look: Look
    start: int
    minutes: int
    played: int

    rubric = RUBRIC

    @property
    def prompt(self) -> str:
        hours, minutes = divmod(self.minutes, 60)
        parts = [f"{hours} hour{'s' * (hours > 1)}"] * (hours > 0) + [f"{minutes} minutes"] * (minutes > 0)
        return PROMPTS[self.canvas.name].format(span=" and ".join(parts))

    @property
    def solution(self) -> str:
        end = self.start + self.minutes
        return (
            f"The clock goes from {_spoken(self.start)} to {_spoken(end)}. "
            f"The minute hand turns by {6 * self.minutes} degrees and stops on the {end % 60 // 5 or 12} mark."
        )

    @property
    def rules(self) -> ClockRules:
        return ClockRules(minutes=self.minutes, centre=(0.5, 0.5), radius=RADIUS, hour_hand=BLUE, minute_hand=RED)

    @property
    def layout(self) -> bytes:
        return f"{self.start}+{self.minutes}".encode()

    def mistaken(self) -> Clock:
        return replace(self, played=self.minutes - max(self.minutes // 15 * 5, 10))

    @cached_property
    def board(self) -> np.ndarray:
        """The clock without its hands."""
        return _dial(self.canvas, self.look)

    def put_hands(self, image: np.ndarray, hands: list[tuple[str, float]]) -> np.ndarray:
        """A copy of the image with these hands, the last on top. Each is a name and the minutes it has run."""
        image, canvas = image.copy(), self.canvas
        relief = RADIUS * canvas.height / 90 * (self.look == "shaded")
        for name, run in hands:
            colour, reach, width, period = HANDS[name]
            side = np.array([-0.04 + 0.5j * width, reach - width / 2 + 0.5j * width])
            outline = np.concatenate([side, [reach], side[::-1].conj()])
            put(image, canvas, _on_dial(canvas, outline, (self.start + run) / period), colour, relief)
        put(image, canvas, arc(_on_dial(canvas, np.zeros(1), 0), 0.08 * RADIUS * canvas.height), INK[self.look], relief)
        return image

    def frame(self, progress: float) -> np.ndarray:
        return self.put_hands(self.board, [(name, progress * self.played) for name in HANDS])


def generate(rng: np.random.Generator, level: str, canvas: Canvas, look: Look) -> Clock:
    """Both times are multiples of five minutes, and the hands start apart."""
    least, most = MINUTES[canvas.name][level]
    start = int(rng.choice([time for time in range(0, 720, 5) if 30 <= 5.5 * time % 360 <= 330]))
    minutes = int(rng.choice(range(least, most + 1, 5)))
    return Clock(canvas, look, start, minutes, minutes)


def _spoken(time: int) -> str:
    return f"{time // 60 % 12 or 12}:{time % 60:02}"


def _on_dial(canvas: Canvas, shape: np.ndarray, turns: float) -> np.ndarray:
    """(x, y) rows for points in dial radii, whose real axis is turned this far clockwise from twelve."""
    turned = -1j * np.exp(2j * np.pi * turns) * shape * RADIUS * canvas.height
    return np.column_stack([turned.real + canvas.width / 2, turned.imag + canvas.height / 2])


@lru_cache(maxsize=4)
def _dial(canvas: Canvas, look: Look) -> np.ndarray:
    """The mini canvas has no room for numerals or minute marks."""
    radius, middle, wide = RADIUS * canvas.height, _on_dial(canvas, np.zeros(1), 0), canvas.name == "wide"
    image = np.full((canvas.height, canvas.width, 3), WALL[look], np.float32)
    circle = np.exp(2j * np.pi * np.arange(180) / 180)
    lay(image, polygon_mask(canvas, _on_dial(canvas, 1.08 * circle, 0)), INK[look], radius / 50 * (look == "shaded"))
    lay(image, polygon_mask(canvas, _on_dial(canvas, circle, 0)), DIAL[look], 0)
    board = to_uint8(image * lighting(canvas, look))
    for minute in range(0, 60, 1 if wide else 5):
        inner, width = (0.955, 0.008) if minute % 5 else (0.92 if wide else 0.82, 0.028)
        stroke(board, _on_dial(canvas, np.array([inner, 1]), minute / 60), INK[look], width * radius)
    for hour in range(1, 13) if wide else ():
        font = (cv2.FONT_HERSHEY_SIMPLEX, radius / 170)
        (width, height), _ = cv2.getTextSize(str(hour), *font, 6)
        x, y = (middle + 0.79 * (_on_dial(canvas, np.ones(1), hour / 12) - middle))[0]
        cv2.putText(board, str(hour), (round(x - width / 2), round(y + height / 2)), *font, INK[look], 6, cv2.LINE_AA)
    board.flags.writeable = False
    return board
