"""What VGI-Bench (arXiv 2608.19583) publishes. No other cell of its Table 7 is known."""

from trajprobe.analysis.display import Cell
from trajprobe.analysis.pooling import Pool

DENOISING_STEPS = 40
TABLE7 = {
    (1, 2): {"wrong_to_right": "≤0.9"},
    (2, 3): {"wrong_to_right": "≤0.9"},
    (3, 4): {"wrong_to_right": "≤0.9"},
    (4, 10): {"wrong_to_right": "0.0", "wrong_to_wrong": "23.1"},
    (10, 20): {"wrong_to_right": "0.0", "wrong_to_wrong": "24.8"},
    (20, 40): {"wrong_to_right": "0.0", "stable": "90.6"},
}
TABLE7_NOTE = (
    "“paper”: the known cells of VGI-Bench's Table 7 (four open models, 117 pairs an interval), from a third-party "
    "summary. Its 90.6 is presumed to be at 20→40. Ours are not a replication."
)

LEVELS = {"lv1": "easy", "lv2": "mid", "lv3": "hard"}
DOMAINS = {
    "visual_organization": "Visual organization",
    "spatiotemporal_dynamics": "Spatiotemporal",
    "structured_puzzles": "Structured puzzles",
    "physical_manipulation": "Physical manipulation",
}
# Final ×100: overall, then for each domain its three levels and its average.
_VIDEO = """
Seedance 2.0      51.0  72.6 56.4 53.5 60.8  54.6 47.4 33.4 45.3  46.9 45.1 41.8 44.6  64.4 59.2 44.4 56.0
MiniMax-H3        44.4  42.8 42.3 39.8 41.6  44.3 40.7 35.9 40.3  51.9 52.3 47.6 50.6  58.6 41.5 33.0 44.4
Kling 3.0         44.0  67.6 47.5 43.7 52.9  45.2 35.2 28.2 36.5  45.3 38.3 28.9 37.5  60.6 51.2 45.6 52.5
VBVR-Wan 2.2      40.2  46.1 32.4 34.3 37.6  37.0 21.6 28.2 29.0  57.9 45.0 50.0 51.0  46.7 43.1 37.9 42.6
Sora 2            36.7  55.6 37.0 39.1 43.9  45.3 34.6 24.4 34.8  40.5 25.8 22.4 29.5  47.9 41.8 32.6 40.8
Gen-4.5           36.6  60.5 38.3 41.9 46.9  39.6 34.6 29.5 34.8  29.2 20.7 18.7 22.9  52.1 43.4 39.5 45.0
Wan 2.7           35.7  37.0 32.2 32.5 33.9  38.9 42.6 28.9 36.8  25.6 23.3 24.7 24.5  55.8 48.2 37.1 47.1
Veo 3.1           32.0  50.3 43.3 44.0 45.9  28.1 21.2 16.9 22.3  31.8 21.8 13.5 22.4  49.6 40.4 37.3 42.5
Wan 2.2           21.6  30.4 15.3 18.5 21.4  38.7 32.0 19.9 30.2  17.1  8.4  5.6 10.4  33.7 22.1 17.5 24.4
HunyuanVideo-1.5  19.1  26.6 17.9 24.7 23.1  34.7 27.2 23.9 28.7   9.9  8.8  7.9  8.9  22.5 16.7 11.9 17.0
"""
# Success in percent: overall, then the three levels.
_IMAGE = """
Nano-Banana-Pro        55.0  62.5 50.0 52.5
Qwen-Image-3-Pro       42.7  51.9 43.8 32.5
GPT-Image-2            41.2  48.8 38.8 36.2
MAI-Image-2.5-Pro      36.8  44.9 35.1 30.3
Grok-Imagine           34.6  31.2 41.2 31.2
Seedream 4.5           23.8  27.5 21.2 22.5
SenseNova-U1.5-8B-MoT  22.5  32.5 21.2 13.8
Flux.2 Max Edit        20.6  23.8 20.3 17.7
SenseNova-U1           16.3  22.2 14.4 12.2
JoyAI-Image            10.4  11.2 10.0 10.0
Qwen-Image-Edit         7.5  11.2  5.0  6.2
BAGEL                   0.8   1.2  1.2  0.0
Step1X-Edit             0.8   1.2  0.0  1.2
"""
LEADERBOARD_NOTE = (
    "“paper”: VGI-Bench's published leaderboard. Its instances and some of its ground truth are not public, so ours "
    "are not a replication."
)

Place = tuple[str | None, str | None]  # a domain and a level, None standing for all


def _rows(text: str, places: list[Place]) -> dict[str, dict[Place, Cell]]:
    rows = (line.rsplit(maxsplit=len(places)) for line in text.strip().splitlines())
    return {name: dict(zip(places, map(float, numbers), strict=True)) for name, *numbers in rows}


VIDEO_MODELS = _rows(_VIDEO, [(None, None), *((domain, level) for domain in DOMAINS for level in [*LEVELS, None])])
IMAGE_MODELS = _rows(_IMAGE, [(None, level) for level in [None, *LEVELS]])


def table7_cells(pool: Pool) -> dict[tuple[int, int], dict[str, str]]:
    """For the intervals that the pool shares with the paper. Step 4 of 20 is not step 4 of 40.

    Where the number of steps is not recorded, the last probed one is taken for it.
    """
    if any(
        (one.settings.final if one.settings else max(one.steps, default=0)) != DENOISING_STEPS for one in pool.members
    ):
        return {}
    return {steps: TABLE7[steps] for steps in pool.intervals if steps in TABLE7}
