"""The three real pipeline classes with tiny random weights, saved as their makers publish them."""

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
TEXT = {"vocab_size": 384, "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}


def build(name):
    torch.manual_seed(0)
    return _hunyuan() if name == "hunyuanvideo-1.5" else _wan(five_b=name == "wan2.2-5b")


def _wan(five_b):
    def expert():
        return WanTransformer3DModel(
            num_attention_heads=2,
            attention_head_dim=12,
            in_channels=4 if five_b else 12,
            out_channels=4,
            text_dim=16,
            freq_dim=16,
            ffn_dim=32,
            num_layers=2,
        )

    newer = {"is_residual": True, "in_channels": 12, "out_channels": 12, "patch_size": 2, "scale_factor_spatial": 16}
    parts = {
        "tokenizer": ByT5Tokenizer(),
        "text_encoder": UMT5EncoderModel(UMT5Config(**TEXT)),
        "vae": AutoencoderKLWan(
            base_dim=4,
            z_dim=4,
            dim_mult=[1, 1, 1, 1],
            num_res_blocks=1,
            latents_mean=[0.3, -0.2, 0.1, 0.5],
            latents_std=[1.7, 0.9, 2.3, 1.1],
            **(newer if five_b else {}),
        ),
        # Shift 3, as in the converted checkpoint. The makers use 5.
        "scheduler": UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3),
        "transformer": expert(),
    }
    if five_b:
        return WanPipeline(**parts, expand_timesteps=True)
    return WanImageToVideoPipeline(**parts, transformer_2=expert(), boundary_ratio=0.9)


def _hunyuan():
    qwen = Qwen2_5_VLTextConfig(
        vocab_size=384,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=3,
        num_attention_heads=2,
        num_key_value_heads=2,
        bos_token_id=None,
        eos_token_id=None,
        rope_parameters={"rope_type": "default", "mrope_section": [1, 1, 2], "rope_theta": 1e4},
    )
    siglip = SiglipVisionConfig(
        hidden_size=12, intermediate_size=12, num_hidden_layers=1, num_attention_heads=2, image_size=16, patch_size=8
    )
    return HunyuanVideo15ImageToVideoPipeline(
        text_encoder=Qwen2_5_VLTextModel(qwen),
        tokenizer=ByT5Tokenizer(chat_template="{% for message in messages %}{{ message.content }}{% endfor %}"),
        text_encoder_2=T5EncoderModel(T5Config(**TEXT)),
        tokenizer_2=ByT5Tokenizer(),
        image_encoder=SiglipVisionModel(siglip),
        feature_extractor=SiglipImageProcessorPil(size={"height": 16, "width": 16}),
        transformer=HunyuanVideo15Transformer3DModel(
            in_channels=9,
            out_channels=4,
            num_attention_heads=2,
            attention_head_dim=8,
            num_layers=1,
            num_refiner_layers=1,
            text_embed_dim=16,
            text_embed_2_dim=16,
            image_embed_dim=12,
            rope_axes_dim=(2, 2, 4),
            target_size=32,
        ),
        vae=AutoencoderKLHunyuanVideo15(latent_channels=4, block_out_channels=(8, 8, 8, 8, 8), layers_per_block=1),
        scheduler=FlowMatchEulerDiscreteScheduler(shift=7),
        guider=ClassifierFreeGuidance(guidance_scale=2),
    )
