"""The three real pipeline classes with random weights, put together as their makers publish them.

A twin is tiny, or has the real VAE and the real widths. Either way its transformers and encoders have few layers.
"""

import torch
from diffusers import (
    AutoencoderKLHunyuanVideo15,
    AutoencoderKLWan,
    ClassifierFreeGuidance,
    FlowMatchEulerDiscreteScheduler,
    HunyuanVideo15ImageToVideoPipeline,
    HunyuanVideo15Transformer3DModel,
    UniPCMultistepScheduler,
    WanImageToVideoPipeline,
    WanPipeline,
    WanTransformer3DModel,
)
from transformers import (
    ByT5Tokenizer,
    Qwen2_5_VLTextConfig,
    Qwen2_5_VLTextModel,
    SiglipImageProcessorPil,
    SiglipVisionConfig,
    SiglipVisionModel,
    T5Config,
    T5EncoderModel,
    UMT5Config,
    UMT5EncoderModel,
)

CLASSES = {
    "wan2.2": WanImageToVideoPipeline,
    "wan2.2-5b": WanImageToVideoPipeline,
    "hunyuanvideo-1.5": HunyuanVideo15ImageToVideoPipeline,
}


def build(name, real=False):
    """Real widths are drawn on the GPU if there is one, as they have billions of weights."""
    torch.manual_seed(0)
    with torch.device("cuda" if real and torch.cuda.is_available() else "cpu"):
        return _hunyuan(real) if name == "hunyuanvideo-1.5" else _wan(real, five_b=name == "wan2.2-5b")


def _text(width):
    return {"vocab_size": 384, "d_model": width, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}


def _wan(real, five_b):
    # The classes' defaults are the real A14B's.
    channels, text = (48 if five_b else 16, 4096) if real else (4, 16)
    dit = {"num_attention_heads": 24, "ffn_dim": 14336} if five_b else {}
    vae = {"base_dim": 160, "decoder_base_dim": 256} if five_b else {}
    if not real:
        dit = {"num_attention_heads": 2, "attention_head_dim": 12, "freq_dim": 16, "ffn_dim": 32}
        vae = {"base_dim": 4, "dim_mult": [1, 1, 1, 1], "num_res_blocks": 1}
    if five_b:
        vae |= {"is_residual": True, "in_channels": 12, "out_channels": 12, "patch_size": 2, "scale_factor_spatial": 16}

    def expert():
        inputs = channels if five_b else 2 * channels + 4
        return WanTransformer3DModel(in_channels=inputs, out_channels=channels, text_dim=text, num_layers=2, **dit)

    parts = {
        "tokenizer": ByT5Tokenizer(),
        "text_encoder": UMT5EncoderModel(UMT5Config(**_text(text))),
        "vae": AutoencoderKLWan(
            z_dim=channels,
            latents_mean=[0.3, -0.2, 0.1, 0.5] * (channels // 4),
            latents_std=[1.7, 0.9, 2.3, 1.1] * (channels // 4),
            **vae,
        ),
        # Shift 3, as in the converted checkpoint. The makers use 5.
        "scheduler": UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3),
        "transformer": expert(),
    }
    if five_b:
        return WanPipeline(**parts, expand_timesteps=True)
    return WanImageToVideoPipeline(**parts, transformer_2=expert(), boundary_ratio=0.9)


def _hunyuan(real):
    dit = {
        "in_channels": 9,
        "out_channels": 4,
        "num_attention_heads": 2,
        "attention_head_dim": 8,
        "text_embed_dim": 16,
        "text_embed_2_dim": 16,
        "image_embed_dim": 12,
        "rope_axes_dim": (2, 2, 4),
        "target_size": 32,
    }
    vae = {"latent_channels": 4, "block_out_channels": (8, 8, 8, 8, 8), "layers_per_block": 1}
    transformer = HunyuanVideo15Transformer3DModel(num_layers=2, num_refiner_layers=1, **({} if real else dit))
    qwen = Qwen2_5_VLTextConfig(
        vocab_size=384,
        hidden_size=transformer.config.text_embed_dim,
        intermediate_size=16,
        num_hidden_layers=3,
        num_attention_heads=transformer.config.text_embed_dim // 8,
        num_key_value_heads=2,
        bos_token_id=None,
        eos_token_id=None,
        rope_parameters={"rope_type": "default", "mrope_section": [1, 1, 2], "rope_theta": 1e4},
    )
    siglip = SiglipVisionConfig(
        hidden_size=transformer.config.image_embed_dim,
        intermediate_size=12,
        num_hidden_layers=1,
        num_attention_heads=2,
        image_size=16,
        patch_size=8,
    )
    return HunyuanVideo15ImageToVideoPipeline(
        text_encoder=Qwen2_5_VLTextModel(qwen),
        tokenizer=ByT5Tokenizer(chat_template="{% for message in messages %}{{ message.content }}{% endfor %}"),
        text_encoder_2=T5EncoderModel(T5Config(**_text(transformer.config.text_embed_2_dim))),
        tokenizer_2=ByT5Tokenizer(),
        image_encoder=SiglipVisionModel(siglip),
        feature_extractor=SiglipImageProcessorPil(size={"height": 16, "width": 16}),
        transformer=transformer,
        vae=AutoencoderKLHunyuanVideo15(**({} if real else vae)),
        scheduler=FlowMatchEulerDiscreteScheduler(shift=7),
        guider=ClassifierFreeGuidance(guidance_scale=2),
    )
