"""The models by name, with their makers' settings. Imports no torch, so that bad options fail at once."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from trajprobe.models import plugins

Size = tuple[int, int]  # width, height

MINI_WEIGHTS = Path(__file__).parent / "wan-mini"
MAX_PIXELS = 1920 * 1088
MAX_FRAMES = 401

# Wan's `sample_neg_prompt` setting (Wan-Video/Wan2.2, Apache-2.0). Diffusers' default is empty.
WAN_NEGATIVE_PROMPT = (
    "色调艳丽，过曝，静态，细节模糊不清，字幕，风格，作品，画作，画面，静止，整体发灰，最差质量，低质量，"
    "JPEG压缩残留，丑陋的，残缺的，多余的手指，画得不好的手部，画得不好的脸部，畸形的，毁容的，形态畸形的肢体，"
    "手指融合，静止不动的画面，杂乱的背景，三条腿，背景人很多，倒着走"
)


@dataclass(frozen=True)
class Tier:
    """A resolution that a model was trained for. `repo` is None where the weights ship with this package."""

    size: Size
    repo: str | None
    shift: float


@dataclass(frozen=True)
class Model:
    name: str
    family: str  # the key of its adapter in `families.FAMILIES`
    tiers: dict[str, Tier]  # the first is the default
    multiple: int  # of both sides
    frames: int
    fps: int
    guidance: float
    negative_prompt: str
    text_tokens: int
    latent_values: float  # per pixel of one latent frame, which stands for four of the video's
    pipelines: tuple[str, ...] = ()  # the classes that its model_index.json may name; any, if there are none
    lora: str | None = None  # a hub repository of LoRA files
    experts: int = 1
    first_frame_in_latents: bool = False
    batch: int = 1  # samples denoised at once
    decode_batch: int = 1  # snapshots decoded at once
    # For planning memory: billions of parameters, estimated working bytes per pixel of every frame,
    # and the streaming decoder's working values per pixel of one frame.
    expert_billions: float = 0
    encoder_billions: float = 0
    vae_billions: float = 0
    working_bytes: int = 0
    decoder_values: int = 0

    def choose_size(self, text: str | None) -> tuple[str, Tier]:
        """Check a `--size`; return its plain spelling and the nearest trained resolution."""
        text = (text or next(iter(self.tiers))).strip().lower()
        if text in self.tiers:
            return text, self.tiers[text]
        match = re.fullmatch(r"(\d{1,6})\s*[x×*]\s*(\d{1,6})", text)
        if not match:
            raise ValueError(f"{self.name} has no size {text!r}; give {', '.join(self.tiers)} or WIDTHxHEIGHT")
        width, height = map(int, match.groups())
        if self.name == "wan-mini" and f"{width}x{height}" not in self.tiers:
            raise ValueError(f"impossible size {text}: wan-mini was trained for {', '.join(self.tiers)} only")
        if not width or not height or width % self.multiple or height % self.multiple:
            raise ValueError(f"impossible size {text}: {self.name} needs positive multiples of {self.multiple}")
        if width * height > MAX_PIXELS or max(width, height) > 4 * min(width, height):
            raise ValueError(f"impossible size {text}: the limits are 1920x1088 in area and 4:1 in shape")
        nearest = min(self.tiers.values(), key=lambda tier: abs(tier.size[0] * tier.size[1] - width * height))
        return f"{width}x{height}", nearest

    def frame_size(self, size: str, image: Size) -> Size:
        """The video size for an image. A named size such as 480p fixes the area and follows the image's shape."""
        if "x" in size:
            width, height = map(int, size.split("x"))
            return width, height
        width, height = self.tiers[size].size
        shape = min(max(image[0] / image[1], 1 / 4), 4)
        for trained in ((width, height), (height, width)):
            if abs(shape * trained[1] / trained[0] - 1) < 0.05:
                return trained
        side = (width * height) ** 0.5 / self.multiple
        return round(side * shape**0.5) * self.multiple, round(side / shape**0.5) * self.multiple

    def area(self, size: str) -> int:
        """Of a frame, in pixels. For a named size it differs a little with the image's shape."""
        width, height = self.frame_size(size, self.choose_size(size)[1].size)
        return width * height

    def choose_frames(self, frames: int | None) -> int:
        if frames is None:
            return self.frames
        if self.name == "wan-mini" and frames != self.frames:
            raise ValueError(f"impossible frame count {frames}: wan-mini was trained for {self.frames} only")
        if frames % 4 != 1 or not 5 <= frames <= MAX_FRAMES:
            raise ValueError(f"impossible frame count {frames}: it must be 4k+1 (5, 9, 13, ...) up to {MAX_FRAMES}")
        return frames

    def latent_frames(self, frames: int) -> int:
        """How many stand for a video of this many frames."""
        return (frames + 3) // 4


_WAN = ("WanPipeline", "WanImageToVideoPipeline")
_A14B = "Wan-AI/Wan2.2-I2V-A14B-Diffusers"
_HUNYUAN = "hunyuanvideo-community/HunyuanVideo-1.5-Diffusers"
MODELS = {
    model.name: model
    for model in [
        Model(
            name="wan-mini",
            family="wan",
            pipelines=_WAN,
            tiers={"112x112": Tier((112, 112), None, 5)},
            multiple=16,
            frames=9,
            fps=6,
            guidance=1,
            negative_prompt="",
            text_tokens=8,
            latent_values=8 / 16**2,
            batch=8,
            decode_batch=8,
        ),
        Model(
            name="wan2.2",
            family="wan",
            pipelines=_WAN,
            tiers={"480p": Tier((832, 480), _A14B, 5), "720p": Tier((1280, 720), _A14B, 5)},
            multiple=16,
            frames=81,
            fps=16,
            guidance=3.5,
            negative_prompt=WAN_NEGATIVE_PROMPT,
            text_tokens=512,
            latent_values=16 / 8**2,
            experts=2,
            expert_billions=14.29,
            encoder_billions=5.68,
            vae_billions=0.13,
            working_bytes=420,
            decoder_values=6000,
        ),
        Model(
            name="wan2.2-5b",
            family="wan",
            pipelines=_WAN,
            tiers={"720p": Tier((1280, 704), "Wan-AI/Wan2.2-TI2V-5B-Diffusers", 5)},
            multiple=32,
            frames=121,
            fps=24,
            guidance=5,
            negative_prompt=WAN_NEGATIVE_PROMPT,
            text_tokens=512,
            latent_values=48 / 16**2,
            first_frame_in_latents=True,
            expert_billions=5,
            encoder_billions=5.68,
            vae_billions=0.71,
            working_bytes=230,
            decoder_values=5900,
        ),
        Model(
            name="hunyuanvideo-1.5",
            family="hunyuan",
            pipelines=("HunyuanVideo15ImageToVideoPipeline",),
            tiers={
                "480p": Tier((848, 480), f"{_HUNYUAN}-480p_i2v", 5),
                "720p": Tier((1280, 720), f"{_HUNYUAN}-720p_i2v", 7),
            },
            multiple=16,
            frames=121,
            fps=24,
            guidance=6,
            negative_prompt="",
            text_tokens=1000,
            latent_values=32 / 16**2,
            expert_billions=8.33,
            encoder_billions=7.7,
            vae_billions=1.26,
            working_bytes=500,
            decoder_values=9100,
        ),
    ]
}
MODELS["vbvr-wan2.2"] = replace(MODELS["wan2.2"], name="vbvr-wan2.2", lora="Video-Reason/VBVR-Wan2.2-diffsynth")


@dataclass(frozen=True)
class Sampling:
    """How a model is run."""

    steps: int
    frames: int
    guidance: float
    shift: float
    negative_prompt: str
    dtype: str


def find_model(name: str) -> Model:
    if name.lower() not in MODELS:
        plugins.load()
    for known, model in MODELS.items():
        if known.lower() == name.lower():
            return model
    raise ValueError(f"unknown model {name!r}; choose one of {', '.join(MODELS)}")
