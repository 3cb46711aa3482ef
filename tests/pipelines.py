"""The real pipeline class of every large model, with tiny random weights: saved, loaded and called as by a user."""

import json

import diffusers
import torch
import transformers
import twins
from PIL import Image

from trajprobe.models.minimax import StillsProcessor

LTX, H3 = "ltx-2", "minimax-h3"
_FIGURES = {"latents_mean": [0.3, -0.2, 0.1, 0.5], "latents_std": [1.7, 0.9, 2.3, 1.1]}
_LAYERS = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}


def save(name, folder, real=False):
    torch.manual_seed(0)
    if name == H3:
        return _save_h3(folder)
    build = {"wan2.1": _wan21, LTX: _ltx}.get(name, lambda: twins.build(name, real))
    build().save_pretrained(folder)
    if name == "wan2.1":  # as published
        index = folder / "model_index.json"
        index.write_text(index.read_text().replace("CLIPImageProcessorPil", "CLIPImageProcessor"))


def load(name, folder, dtype=torch.float32):
    if name == H3:
        pipe = diffusers.ModularPipeline.from_pretrained(folder)
        pipe.update_components(processor=StillsProcessor.from_pretrained(folder / "processor"))
        pipe.load_components(dtype=dtype)
        return pipe
    other = diffusers.LTX2ImageToVideoPipeline if name == LTX else diffusers.WanImageToVideoPipeline
    pipe = twins.CLASSES.get(name, other).from_pretrained(folder, dtype=dtype)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def call(pipe, image, frames, steps, seed=0, output_type="latent", **options):
    """Gives what the pipeline returns of the video. Prompts are padded to 8 tokens."""
    size = {"image": Image.fromarray(image), "height": image.shape[0], "width": image.shape[1]}
    options = {"prompt": "a maze", "num_frames": frames, "generator": torch.Generator().manual_seed(seed)} | options
    if isinstance(pipe, diffusers.ModularPipeline):
        output, kind = ("latents", "pt") if output_type == "latent" else ("videos", output_type)
        return pipe(**size, **options, num_inference_steps=steps + 1, output_type=kind, output=output)
    if isinstance(pipe, diffusers.HunyuanVideo15ImageToVideoPipeline):
        pipe.tokenizer_max_length = options.pop("max_sequence_length", 8)
        size, pipe.target_size = {"image": size["image"]}, sum(image.shape[:2]) // 2
    else:
        options.setdefault("max_sequence_length", 8)
    return pipe(**size, **options, num_inference_steps=steps, output_type=output_type).frames


def _wan21():
    parts = twins.build("wan2.2").components
    clip = transformers.CLIPVisionConfig(**_LAYERS, num_hidden_layers=2, image_size=16, patch_size=8)
    config, side = parts["transformer"].config, {"height": 16, "width": 16}
    return diffusers.WanImageToVideoPipeline(
        **parts
        | {
            "transformer": diffusers.WanTransformer3DModel.from_config(
                {key: value for key, value in config.items() if key[0] != "_"}, image_dim=8, added_kv_proj_dim=24
            ),
            "transformer_2": None,
            "image_encoder": transformers.CLIPVisionModel(clip),
            "image_processor": transformers.CLIPImageProcessorPil(size=side, do_center_crop=False),
        }
    )


def _ltx():
    text = {"vocab_size": 384, "num_hidden_layers": 1, "num_key_value_heads": 1, "head_dim": 8}
    gemma = transformers.Gemma3Config(
        text_config=_LAYERS | text,
        vision_config=_LAYERS | {"num_hidden_layers": 1, "image_size": 16, "patch_size": 8},
        mm_tokens_per_image=4,
    )
    vae = diffusers.AutoencoderKLLTX2Video(
        latent_channels=4,
        block_out_channels=(8, 16, 32, 64),
        decoder_block_out_channels=(8, 16, 32),
        layers_per_block=(1,) * 5,
        decoder_layers_per_block=(1,) * 4,
        decoder_causal=False,
        spatial_compression_ratio=32,
        temporal_compression_ratio=8,
    )
    for name, figures in _FIGURES.items():
        getattr(vae, name).copy_(torch.tensor(figures))
    connector = {"num_attention_heads": 1, "attention_head_dim": 8, "num_layers": 1, "num_learnable_registers": 4}
    width = {"num_attention_heads": 2, "attention_head_dim": 8, "cross_attention_dim": 16}
    width |= {"in_channels": 4, "out_channels": 4}
    return diffusers.LTX2Pipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(
            use_dynamic_shifting=True,
            base_shift=0.95,
            max_shift=2.05,
            base_image_seq_len=1024,
            shift_terminal=0.1,
        ),
        vae=vae,
        audio_vae=diffusers.AutoencoderKLLTX2Audio(
            base_channels=4, ch_mult=(1,), num_res_blocks=1, latent_channels=2, mel_bins=8
        ),
        text_encoder=transformers.Gemma3ForConditionalGeneration(gemma),
        tokenizer=transformers.ByT5Tokenizer(),
        connectors=diffusers.LTX2TextConnectors(
            caption_channels=8,
            text_proj_in_factor=2,
            **{f"{kind}_connector_{key}": value for kind in ("video", "audio") for key, value in connector.items()},
        ),
        transformer=diffusers.LTX2VideoTransformer3DModel(
            **width, **{f"audio_{key}": value for key, value in width.items()}, num_layers=2, caption_channels=8
        ),
        vocoder=diffusers.LTX2Vocoder(16, 4, 2, [4], [2], [3], [[1]]),
    )


def _save_h3(folder):
    marks = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
    letters = [chr(code) for code in range(33, 127)] + ["Ġ"]
    tokenizer = transformers.Qwen2Tokenizer(vocab={one: n for n, one in enumerate(letters)}, merges=[])
    tokenizer.add_tokens(marks, special_tokens=True)
    keys = ("vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id")
    rope = {"rope_type": "default", "mrope_section": [2, 1, 1], "rope_theta": 1e4}
    text = {"vocab_size": 128, "num_hidden_layers": 51, "num_key_value_heads": 1, "head_dim": 8}
    qwen = transformers.Qwen3VLConfig(
        text_config=_LAYERS | text | {"rope_parameters": rope},
        vision_config={"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 8}
        | {"num_position_embeddings": 4, "deepstack_visual_indexes": [0]},
        **dict(zip(keys, tokenizer.convert_tokens_to_ids(marks), strict=True)),
    )
    images = transformers.Qwen2VLImageProcessorPil(patch_size=16, size={"shortest_edge": 1024, "longest_edge": 4096})
    vae = diffusers.AutoencoderKLMiniMaxH3(
        latent_channels=4,
        block_out_channels=(4,) * 4,
        layers_per_block=1,
        spatial_downsample_factors=(2,) * 4,
        temporal_downsample_factors=(1, 2, 2, 1),
        norm_num_groups=2,
        decoder_num_layers=1,
        decoder_num_attention_heads=1,
        decoder_attention_head_dim=8,
        **_FIGURES,
    )
    parts = {
        "tokenizer": tokenizer,
        "processor": StillsProcessor(images, tokenizer),
        "text_encoder": transformers.Qwen3VLForConditionalGeneration(qwen),
        "vae": vae,
        "audio_vae": diffusers.AutoencoderKLMiniMaxH3Audio(
            2, (2,), 32, 32, 1, 4, (2,), (4,), (3,), ((1,),), latents_mean=[0.0] * 32, latents_std=[1.0] * 32
        ),
        "transformer": diffusers.MiniMaxH3Transformer3DModel(
            2, 16, 16, 2, 1, 16, 4, text_dim=8, freq_dim=8, time_embed_hidden_dim=8, time_embed_dim=8, rope_freq_dim=2
        ),
        "scheduler": diffusers.MiniMaxH3Scheduler(shift=12),
        "audio_scheduler": diffusers.MiniMaxH3Scheduler(shift=3),
    }
    index = {"_class_name": "MiniMaxH3ModularPipeline", "_blocks_class_name": "MiniMaxH3Blocks"}
    for name, part in parts.items():
        part.save_pretrained(folder / name)
        kind = transformers.Qwen3VLProcessor if name == "processor" else type(part)
        hint = [kind.__module__.partition(".")[0], kind.__name__]
        index[name] = [*hint, {"type_hint": hint, "pretrained_model_name_or_path": str(folder), "subfolder": name}]
    (folder / "modular_model_index.json").write_text(json.dumps(index))
