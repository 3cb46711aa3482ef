"""LoRAs in each trainer's spelling against W + s·B·A and against peft; and which file goes where."""

import json
import pickle
import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
from conftest import ALL_MODELS
from diffusers import MiniMaxH3Transformer3DModel, WanTransformer3DModel
from meters import relative_error
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from trajprobe.models.catalog import MINI_WEIGHTS, MODELS
from trajprobe.models.fast.choice import Speed
from trajprobe.models.generator import Shot
from trajprobe.models.lora import apply_lora, load_lora
from trajprobe.models.lora_files import choose_lora
from trajprobe.models.lora_keys import read_changes

RANK, ALPHA = 2, 3.0
SHOT = Shot(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8), "a maze", 0)
A14B, FIVE_B = MODELS["wan2.2"], MODELS["wan2.2-5b"]

# The makers' name of a module, and Diffusers' for it. With several, the makers' rows are theirs in this order.
WAN = {
    **{f"blocks.1.self_attn.{name}": f"blocks.1.attn1.to_{name}" for name in "qkv"},
    "blocks.1.self_attn.o": "blocks.1.attn1.to_out.0",
    "blocks.0.cross_attn.k": "blocks.0.attn2.to_k",
    "blocks.0.ffn.0": "blocks.0.ffn.net.0.proj",
    "blocks.0.ffn.2": "blocks.0.ffn.net.2",
    "time_projection.1": "condition_embedder.time_proj",
    "text_embedding.2": "condition_embedder.text_embedder.linear_2",
    "head.head": "proj_out",
}
HUNYUAN = {
    "double_blocks.0.img_attn_k": "transformer_blocks.0.attn.to_k",
    "double_blocks.0.txt_attn_v": "transformer_blocks.0.attn.add_v_proj",
    "double_blocks.1.img_attn_qkv": " ".join(f"transformer_blocks.1.attn.to_{name}" for name in "qkv"),
    "double_blocks.0.txt_attn_proj": "transformer_blocks.0.attn.to_add_out",
    "double_blocks.0.img_mod.linear": "transformer_blocks.0.norm1.linear",
    "double_blocks.0.img_mlp.fc1": "transformer_blocks.0.ff.net.0.proj",
    "double_blocks.0.txt_mlp.fc2": "transformer_blocks.0.ff_context.net.2",
}
LTX = {
    "transformer_blocks.1.attn1.to_out.0": "transformer_blocks.1.attn1.to_out.0",
    "patchify_proj": "proj_in",
    "adaln_single.emb.timestep_embedder.linear_1": "time_embed.emb.timestep_embedder.linear_1",
    "av_ca_a2v_gate_adaln_single.linear": "av_cross_attn_video_a2v_gate.linear",
}
MINIMAX = {
    "blocks.0.attn.out_proj": "transformer_blocks.0.attn.to_out.0",
    "blocks.1.mlp.fc2": "transformer_blocks.1.ff.net.2",
    "final_layer.video_out": "proj_out",
}
MAKERS_NAMES = {"wan": WAN, "hunyuan": HUNYUAN, "ltx": LTX, "minimax-h3": MINIMAX}

# The keys of A, B and alpha.
SPELLINGS = {
    "diffsynth": ("{}.lora_A.default.weight", "{}.lora_B.default.weight"),
    "comfy": ("diffusion_model.{}.lora_down.weight", "diffusion_model.{}.lora_up.weight", "diffusion_model.{}.alpha"),
    "kohya": ("lora_unet_{}.lora_down.weight", "lora_unet_{}.lora_up.weight", "lora_unet_{}.alpha"),
    "diffusers": ("transformer.{}.lora_A.weight", "transformer.{}.lora_B.weight"),
}


def weights(transformer):
    return {name: weight.detach().to("cpu", copy=True) for name, weight in transformer.named_parameters()}


def write_lora(path, transformer, names, spelling="diffsynth", scale=1, seed=0):
    """Returns the weights that the transformer must have with it."""
    expected, tensors, noise = weights(transformer), {}, torch.Generator().manual_seed(seed)
    for name, targets in names.items():
        keys = [f"{target}.weight" for target in targets.split()]
        whole = torch.cat([expected[key] for key in keys])
        a, b = (torch.randn(shape, generator=noise) / 4 for shape in [(RANK, whole.shape[1]), (len(whole), RANK)])
        spelt = [key.format(name.replace(".", "_") if spelling == "kohya" else name) for key in SPELLINGS[spelling]]
        tensors |= zip(spelt, (a, b, torch.tensor(ALPHA)), strict=False)
        merged = whole.double() + scale * (ALPHA / RANK if len(spelt) == 3 else 1) * b.double() @ a.double()
        expected |= zip(keys, merged.to(whole.dtype).chunk(len(keys)), strict=True)
    save_file(tensors, path)
    return expected


def linear_layers(transformer):
    return {name: name for name, module in transformer.named_modules() if isinstance(module, torch.nn.Linear)}


def small_file(path, value=1.0):
    path.parent.mkdir(exist_ok=True)
    save_file({"blocks.0.ffn.0.lora_A.weight": torch.full((1, 1), value)}, path)
    return str(path)


@pytest.mark.parametrize("name", ALL_MODELS)
def test_every_spelling_merges_and_every_path_sees_it(generator, monkeypatch, tmp_path, name):
    monkeypatch.setitem(MODELS, name, model := replace(MODELS[name], text_tokens=8))
    ours, reference = (generator(name, steps=model.experts + 1, stock=True) for _ in range(2))
    transformers = ours.adapter.transformers()
    base = ours.generate([SHOT])
    paths = [tmp_path / f"{name}_noise_lora.safetensors" for name in ("high", "low")]
    for spelling in SPELLINGS:
        for seed, (path, one) in enumerate(zip(paths, reference.adapter.transformers(), strict=False)):
            names = linear_layers(one) if spelling == "diffusers" else MAKERS_NAMES[model.family]
            one.load_state_dict(write_lora(path, one, names, spelling, 0.5, seed), strict=False)
        apply_lora(ours.adapter, choose_lora([str(tmp_path)], model), 0.5)
        for one, other in zip(transformers, reference.adapter.transformers(), strict=True):
            torch.testing.assert_close(weights(one), weights(other), rtol=0, atol=1e-6)
    expected = reference.generate([SHOT])
    assert relative_error(base, expected) > 0.01
    assert relative_error(ours.generate([SHOT]), expected) < 1e-4
    ours.accelerate(Speed())
    assert relative_error(ours.generate([SHOT]), expected) < 1e-4


@pytest.mark.parametrize(("infix", "keys"), [(".default", [(128, 256), (512, 640)]), ("", [(256, 512)])])
def test_minimax_fused_rows_are_by_head_in_diffsynths_files_alone(tmp_path, infix, keys):
    with torch.device("meta"):
        transformer = MiniMaxH3Transformer3DModel(num_layers=1, num_attention_heads=2)
    width, rows = transformer.transformer_blocks[0].attn.to_k.in_features, torch.arange(768.0)[:, None]
    factors = {"A": torch.ones(1, width), "B": rows}
    save_file({f"blocks.0.attn.qkv_proj.lora_{key}{infix}.weight": factors[key] for key in "AB"}, tmp_path / "lora")
    ups = {change.name: change.up for change in read_changes(tmp_path / "lora", transformer)}
    assert len(ups) == 3
    assert torch.equal(ups["transformer_blocks.0.attn.to_k.weight"], torch.cat([rows[a:b] for a, b in keys]))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_one_expert_in_bfloat16_is_rounded_once(generator, tmp_path, device):
    ours, path = generator("wan2.2", "bfloat16", device, steps=3), tmp_path / "lora.safetensors"
    high, low = ours.adapter.transformers()
    before, expected, base = weights(high), write_lora(path, low, WAN, scale=-2), ours.generate([SHOT])
    load_lora(ours.adapter.pipe, f"low={path}", scale=-2)
    torch.testing.assert_close(weights(high), before, rtol=0, atol=0)
    assert sum((one != expected[name]).sum() for name, one in weights(low).items() if one.element_size() == 2) <= 2
    assert not torch.equal(ours.generate([SHOT]), base)


@pytest.mark.parametrize("rslora", [False, True])
def test_alpha_is_read_from_pefts_folder_and_diffusers_metadata(generator, tmp_path, rslora):
    trained, *pipes = (generator("wan2.2-5b").adapter.pipe for _ in range(3))
    config = LoraConfig(
        r=4,
        lora_alpha=12,
        alpha_pattern={"attn2.to_q": 1},
        target_modules=["to_q", "patch_embedding"],
        use_rslora=rslora,
        init_lora_weights=False,
    )
    model = get_peft_model(trained.transformer, config)
    model.save_pretrained(tmp_path / "peft")
    trained.transformer.save_lora_adapter(tmp_path / "diffusers")
    expected = weights(model.merge_and_unload())
    for pipe, folder in zip(pipes, ("peft", "diffusers"), strict=True):
        load_lora(pipe, tmp_path / folder)
        torch.testing.assert_close(weights(pipe.transformer), expected)


def test_a_lora_that_does_not_fit_is_an_error_and_changes_no_expert(generator, tmp_path):
    pipe, good, bad = generator("wan2.2").adapter.pipe, tmp_path / "good.safetensors", tmp_path / "bad.safetensors"
    write_lora(good, pipe.transformer, WAN)
    before, a, b = weights(pipe.transformer), torch.ones(2, 24), torch.ones(24, 2)

    def pair(module="blocks.0.self_attn.q", a=a, b=b):
        return {f"{module}.lora_A.weight": a.clone(), f"{module}.lora_B.weight": b.clone()}

    for tensors, message in [
        (pair("double_blocks.0.img_attn_q"), "loads nothing.*no place for double_blocks.0.img_attn_q"),
        (pair() | pair("blocks.2.self_attn.q"), "1 of its parts would go unused.*blocks.2"),
        (pair() | pair("lora_te_encoder_0"), "unused.*lora_te"),
        (pair() | {"blocks.0.self_attn.q.dora_scale": a}, "unused.*dora_scale"),
        (pair() | {"blocks.0.self_attn.q.lora_A.second.weight": a}, "unused"),
        (pair() | {"blocks.0.self_attn.k.lora_A.weight": a}, "lacks blocks.0.self_attn.k.lora_B"),
        (pair(a=torch.ones(2, 25)), r"wrong shape for blocks.0.attn1.to_q.weight: \(24, 2\) times \(2, 25\)"),
        (pair(a=torch.ones(3, 24)), "wrong shape"),
        (pair(a=torch.ones(24)), "wrong shape"),
        (pair(b=b * torch.nan), "not all finite"),
        (pair(b=b * 0), "changes no weight"),
    ]:
        save_file(tensors, bad)
        with pytest.raises(ValueError, match=f"bad.safetensors.*{message}"):
            load_lora(pipe, f"high={good}", f"low={bad}")
    for scale in (0, float("nan")):
        with pytest.raises(ValueError, match="scale"):
            load_lora(pipe, good, scale=scale)
    for spoil, message in [
        (lambda: pipe.transformer_2.fuse_qkv_projections(), "fused"),
        (lambda: pipe.transformer_2.enable_layerwise_casting(torch.float8_e4m3fn), "quantised"),
        (lambda: pipe.transformer_2.enable_group_offload(torch.device("cpu"), num_blocks_per_group=1), "offloaded"),
    ]:
        spoil()
        with pytest.raises(ValueError, match=message):
            load_lora(pipe, good)
    torch.testing.assert_close(weights(pipe.transformer), before, rtol=0, atol=0)

    save_file(pair() | {"blocks.0.self_attn.q.diff_b": torch.ones(24), "blocks.0.norm3.diff": torch.ones(24)}, good)
    load_lora(pipe, f"high={good}", scale=2)
    for name, added in [("attn1.to_q.weight", 4), ("attn1.to_q.bias", 2), ("norm2.weight", 2)]:
        torch.testing.assert_close(weights(pipe.transformer)[f"blocks.0.{name}"], before[f"blocks.0.{name}"] + added)


@pytest.mark.parametrize(
    ("high", "low"),
    [("high_noise_lora", "low_noise_lora"), ("wanHighNoise", "wanLowNoise"), ("a-HIGH-e6", "a-LOW-e6"),
     ("high_noise/epoch-0", "low_noise/epoch-0"), ("low_poly_high_noise", "low_poly_low_noise")],
)  # fmt: skip
def test_a_name_tells_the_expert(tmp_path, high, low):
    high, low = (small_file(tmp_path / f"{name}.safetensors") for name in (high, low))
    assert {key: str(path) for key, path in choose_lora([low, high], A14B).fetch().items()} == {
        "high_noise": high,
        "low_noise": low,
    }
    with pytest.raises(ValueError, match=re.escape(f"low={low} to apply it alone")):
        choose_lora([low], A14B)
    assert list(choose_lora([f"high={low}"], A14B).fetch()) == ["high_noise"]


def test_identity_follows_content_and_expert(tmp_path):
    one, moved, other = (
        small_file(tmp_path / f"{name}.safetensors", value)
        for name, value in [("flow_noise", 1.0), ("a/highway", 1.0), ("b", 2.0)]
    )
    same = [[one], [moved], [str(tmp_path / "a")], [f"low={one}", f"high={moved}"]]
    assert len({choose_lora(texts, A14B).identity for texts in same}) == 1
    apart = [[one], [other], [f"high={one}"], [f"low={one}"], [f"high={one}", f"low={other}"]]
    assert len({choose_lora(texts, A14B).identity for texts in [*apart, [f"high={other}", f"low={one}"]]}) == 6
    choice = pickle.loads(pickle.dumps(choose_lora([one], FIVE_B)))
    assert list(choice.fetch()) == ["transformer"]
    shutil.copy(other, one)
    with pytest.raises(ValueError, match="has changed"):
        choice.fetch()
    adapter, identities = small_file(tmp_path / "peft" / "adapter_model.safetensors"), set()
    for alpha in (1, 2):
        (tmp_path / "peft" / "adapter_config.json").write_text(json.dumps({"lora_alpha": alpha}))
        identities.add(choose_lora([adapter], FIVE_B).identity)
    assert len(identities) == 2


def test_bad_sources_fail_at_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    good = small_file(tmp_path / "good.safetensors")
    torch.save({"blocks.0.ffn.0.lora_A.weight": torch.ones(1, 1)}, "pickled.safetensors")
    save_file({"weight": torch.ones(1)}, "model.safetensors")
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "good.safetensors").read_bytes()[:-1])
    (tmp_path / "empty").mkdir()
    for texts, model, message in [
        (["pickled.safetensors"], A14B, "pickles are refused"),
        (["cut.safetensors"], A14B, "not a whole"),
        (["model.safetensors"], A14B, "holds no LoRA"),
        (["some/absent.safetensors"], A14B, "there is no LoRA at"),
        (["empty"], A14B, "no .safetensors"),
        (["."], A14B, "holds 4 .safetensors"),
        ([""], A14B, "name a LoRA"),
        ([good, f"low={good}"], A14B, "both for the low_noise expert"),
        ([f"high={good}"], FIVE_B, "one transformer"),
        ([good, "makers/lora"], A14B, "cannot be combined"),
    ]:
        with pytest.raises(ValueError, match=message):
            choose_lora(texts, model)


def test_a_hub_repository_is_pinned_and_found_offline(tmp_path, monkeypatch):
    old, new, names = "a" * 40, "b" * 40, [f"{name}_lora.safetensors" for name in ("high_noise", "low_noise", "other")]
    hub = SimpleNamespace(online=True, newest=old)

    def snapshot_download(repo, revision, allow_patterns, dry_run=False, local_files_only=False):
        folder = tmp_path / (revision or hub.newest)
        if not (folder.exists() if local_files_only else hub.online):
            raise OSError("no route")
        if dry_run:
            return [SimpleNamespace(filename=name) for name in names]
        for name in set(names) & set(allow_patterns):
            small_file(folder / name)
        return str(folder)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    first = choose_lora(["makers/lora"], A14B)
    assert first.identity == f"makers/lora@{old}"
    assert sorted(file.name for file in (tmp_path / old).iterdir()) == names[:2]
    hub.newest = new
    assert choose_lora(["makers/lora"], A14B).identity == f"makers/lora@{new}"
    with pytest.raises(ValueError, match="one transformer"):
        choose_lora(["makers/lora"], FIVE_B)
    for hub.online in (True, False):
        assert first.fetch() == {"high_noise": tmp_path / old / names[0], "low_noise": tmp_path / old / names[1]}
    shutil.rmtree(tmp_path / old)
    assert choose_lora(["makers/lora"], A14B, first.identity) == choose_lora([first.identity], A14B) == first
    with pytest.raises(ValueError, match=r"makers/lora from the hub \(no route\)"):
        first.fetch()


def test_wan_minis_trainer_writes_diffsynths_keys(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "training")
    from wan_mini_lora import train_lora

    path = train_lora(tmp_path / "new" / "mini.safetensors", steps=1)
    assert load_file(path)["blocks.5.self_attn.o.lora_B.default.weight"].any()
    assert len(read_changes(path, WanTransformer3DModel.from_pretrained(MINI_WEIGHTS / "transformer"))) == 6 * 10
