"""The models by name, with their makers' settings. Imports no torch, so that bad options fail at once."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

from trajprobe.models import plugins

Size = tuple[int, int]  # width, height

MINI_WEIGHTS = Path(__file__).parent / "wan-mini"
MAX_PIXELS = 1920 * 1088

# Wan's `sample_neg_prompt` setting (Wan-Video/Wan2.2, Apache-2.0). Diffusers' default is empty.
WAN_NEGATIVE_PROMPT = (
    "色调艳丽，过曝，静态，细节模糊不清，字幕，风格，作品，画作，画面，静止，整体发灰，最差质量，低质量，"
    "JPEG压缩残留，丑陋的，残缺的，多余的手指，画得不好的手部，画得不好的脸部，畸形的，毁容的，形态畸形的肢体，"
    "手指融合，静止不动的画面，杂乱的背景，三条腿，背景人很多，倒着走"
)
# LTX-2's `DEFAULT_NEGATIVE_PROMPT` setting, as Diffusers has it (Apache-2.0) but does not apply it.
LTX_NEGATIVE_PROMPT = (
    "blurry, out of focus, overexposed, underexposed, low contrast, washed out colors, excessive noise, "
    "grainy texture, poor lighting, flickering, motion blur, distorted proportions, unnatural skin tones, "
    "deformed facial features, asymmetrical face, missing facial features, extra limbs, disfigured hands, "
    "wrong hand count, artifacts around text, inconsistent perspective, camera shake, incorrect depth of "
    "field, background too sharp, background clutter, distracting reflections, harsh shadows, inconsistent "
    "lighting direction, color banding, cartoonish rendering, 3D CGI look, unrealistic materials, uncanny "
    "valley effect, incorrect ethnicity, wrong gender, exaggerated expressions, wrong gaze direction, "
    "mismatched lip sync, silent or muted audio, distorted voice, robotic voice, echo, background noise, "
    "off-sync audio, incorrect dialogue, added dialogue, repetitive speech, jittery movement, awkward "
    "pauses, incorrect timing, unnatural transitions, inconsistent framing, tilted camera, flat lighting, "
    "inconsistent tone, cinematic oversaturation, stylized filters, or AI artifacts."
)


@dataclass(frozen=True)
class FrameRule:
    """A video has `period`·k + `start` frames, which are `period_latents`·k + `start_latents` latent ones."""

    period: int = 4
    start: int = 1
    period_latents: int = 1
    start_latents: int = 1
    least: int = 5
    most: int = 401

    @property
    def counts(self) -> range:
        return range(self.least, self.most + 1, self.period)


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
    latent_values: float  # per pixel of one latent frame
    frame_rule: FrameRule = FrameRule()
    least_side: int = 1
    short_side: float = math.inf  # the most for a named size
    guided: bool = True  # False where the guidance is distilled into the weights
    pipelines: tuple[str, ...] = ()  # the classes that its model_index.json may name; any, if there are none
    parts: tuple[str, ...] = ()  # its folders of weights, beside those of the VAE, text encoder and transformers
    foreign: tuple[str, ...] = ()  # keys that are set in the transformer's config.json only for a related model
    unused: tuple[str, ...] = ()  # patterns of files in its hub repository that are not to be downloaded
    lora: str | None = None  # a hub repository of LoRA files
    small_scenes: bool = False  # whether the built-in suite draws it wan-mini's scenes
    experts: int = 1
    first_frame_in_latents: bool = False
    batch: int = 1  # samples denoised at once
    decode_batch: int = 1  # snapshots decoded at once
    # For planning memory: billions of parameters, estimated working bytes per pixel of every frame,
    # and the streaming decoder's working values per pixel of one frame.
    expert_billions: float = 0
    encoder_billions: float = 0
    vae_billions: float = 0
    other_billions: float = 0  # in the small parts that stay beside the VAE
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
        if min(width, height) < self.least_side:
            raise ValueError(f"impossible size {text}: {self.name} needs sides of {self.least_side} or more")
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
        side = min(width * height, self.short_side**2 * max(shape, 1 / shape)) ** 0.5 / self.multiple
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
        if frames not in (rule := self.frame_rule).counts:
            form = f"{rule.period}k+{rule.start} ({', '.join(map(str, rule.counts[:3]))}, ...)"
            raise ValueError(f"impossible frame count {frames}: it must be {form} up to {rule.most}")
        return frames

    def choose_guidance(self, guidance: float | None) -> float:
        if not self.guided and guidance not in (None, 1):
            raise ValueError(f"{self.name} has its guidance in its weights, and takes no --guidance")
        return guidance or self.guidance

    def latent_frames(self, frames: int) -> int:
        """How many stand for a video of this many frames."""
        rule = self.frame_rule
        return math.ceil((frames - rule.start) / rule.period) * rule.period_latents + rule.start_latents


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
            small_scenes=True,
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
        Model(
            name="wan2.1",
            family="wan",
            pipelines=("WanImageToVideoPipeline",),
            parts=("image_encoder",),
            foreign=("pos_embed_seq_len",),  # of the first-and-last-frame model
            tiers={
                "480p": Tier((832, 480), "Wan-AI/Wan2.1-I2V-14B-480P-Diffusers", 3),
                "720p": Tier((1280, 720), "Wan-AI/Wan2.1-I2V-14B-720P-Diffusers", 5),
            },
            multiple=16,
            frames=81,
            fps=16,
            guidance=5,
            negative_prompt=f"镜头晃动，{WAN_NEGATIVE_PROMPT}",
            text_tokens=512,
            latent_values=16 / 8**2,
            expert_billions=16.39,
            encoder_billions=5.68,
            vae_billions=0.13,
            other_billions=0.63,
            working_bytes=420,
            decoder_values=6000,
        ),
        Model(
            name="ltx-2",
            family="ltx",
            pipelines=("LTX2Pipeline", "LTX2ImageToVideoPipeline"),
            parts=("connectors", "audio_vae", "vocoder"),
            foreign=("gated_attn", "cross_attn_mod"),  # of LTX-2.3 and later
            unused=("text_encoder/diffusion_pytorch_model*", "latent_upsampler/*"),
            tiers={"512p": Tier((768, 512), "Lightricks/LTX-2", 7.768)},  # e^2.05
            multiple=32,
            least_side=64,  # its decoder pads by reflection
            frames=121,
            frame_rule=FrameRule(period=8, least=9),
            fps=24,
            guidance=3,
            negative_prompt=LTX_NEGATIVE_PROMPT,
            text_tokens=1024,
            latent_values=128 / 32**2,
            expert_billions=18.88,
            encoder_billions=12.19,
            vae_billions=1.22,
            other_billions=1.54,
            working_bytes=110,
        ),
        Model(
            name="minimax-h3",
            family="minimax-h3",
            pipelines=("MiniMaxH3ModularPipeline",),
            unused=("*/*/*", "transformer_ref/*", "audio_vae/*"),  # the makers' own format is in deeper folders
            tiers={"768p": Tier((1344, 768), "MiniMaxAI/MiniMax-H3", 12)},
            multiple=32,
            short_side=768,
            frames=124,
            frame_rule=FrameRule(period=17, start=5, period_latents=5, start_latents=2, least=124, most=345),
            fps=24,
            guidance=1,
            guided=False,
            negative_prompt="",
            text_tokens=0,  # its prompts are neither padded nor cut
            latent_values=24 / 16**2,
            expert_billions=33.12,
            encoder_billions=33.36,
            vae_billions=2.6,
            working_bytes=65,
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
