"""Find, check and identify a model's weights without loading them."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trajprobe.models.catalog import MODELS, Model, Tier
from trajprobe.models.errors import first_line

SMALL_BYTES = 2 * 10**9  # weights below this run on a CPU, and need no memory plan
_BLOCK, _BLOCKS = 2**16, 256
_PIPELINE_FILES = ("*/[!.]*.safetensors", "*/config.json", "model_index.json")
_VAE_WEIGHTS = "vae/[!.]*.safetensors"
_HUB_VAE_FILES = ["vae/*.json", "vae/*.safetensors"]
_INDEXES = ("model_index.json", "modular_model_index.json")
_HUB_FILES = [*_INDEXES, "*/*.json", "*/*.safetensors", "*/*.model", "*/*.txt", "*/*.jinja"]


def check_folder(folder: Path, model: Model, tier: Tier) -> None:
    """Refuse a folder that does not hold this model: it would run, under the wrong name and settings."""
    name = next((name for name in _INDEXES if (folder / name).is_file()), None)
    if name is None:
        raise ValueError(f"{folder} holds no Diffusers pipeline: model_index.json is missing")
    index = _config(folder / name)
    if not model.pipelines:
        return
    fits = (
        index.get("_class_name") in model.pipelines
        and (index.get("boundary_ratio") is not None) == (model.experts == 2)
        and bool(index.get("expand_timesteps")) == model.first_frame_in_latents
    )
    if not fits:
        found = {key: index.get(key) for key in ("_class_name", "boundary_ratio", "expand_timesteps")}
        raise ValueError(f"{folder} does not hold {model.name}: its {name} has {found}")
    for part in ("vae", "text_encoder", "transformer", "transformer_2")[: 2 + model.experts] + model.parts:
        if not any((folder / part).glob("*.safetensors")):
            raise ValueError(f"{folder / part} holds no .safetensors weights")
    config = _config(folder / "transformer" / "config.json")
    if foreign := {key: config[key] for key in model.foreign if config.get(key)}:
        raise ValueError(f"{folder} does not hold {model.name}: its transformer's config.json has {foreign}")
    trained = {640: "480p", 960: "720p"}.get(config.get("target_size", 0))
    if trained in model.tiers and model.tiers[trained] != tier:
        raise ValueError(f"{folder} holds the {trained} weights of {model.name}; add --size {trained}")


def is_small(folder: Path, files: str = "*/*.safetensors") -> bool:
    return sum(file.stat().st_size for file in folder.glob(files)) < SMALL_BYTES


def fingerprint(folder: Path, files: tuple[str, ...] = _PIPELINE_FILES) -> str:
    """An identity that survives moving the folder. Files over 16 MB are sampled at 256 places, to take seconds."""
    digest = hashlib.sha256()
    for path in sorted(path for pattern in files for path in folder.glob(pattern)):
        size = path.stat().st_size
        digest.update(f"{path.relative_to(folder).as_posix()} {size}".encode())
        with path.open("rb") as file:
            for offset in range(0, size, max(size // _BLOCKS, _BLOCK)):
                file.seek(offset)
                digest.update(file.read(_BLOCK))
    return f"sha256:{digest.hexdigest()[:24]}"


def vae_fingerprint(folder: Path) -> str:
    """The identity of a pipeline's VAE, whichever other parts the folder has."""
    if not any(folder.glob(_VAE_WEIGHTS)):
        raise ValueError(f"{folder / 'vae'} holds no .safetensors weights")
    return fingerprint(folder, (_VAE_WEIGHTS, "vae/config.json"))


@dataclass(frozen=True)
class HubWeights:
    """A repository on the Hugging Face hub, at a commit or (None) at its newest."""

    repo: str
    revision: str | None
    vae_only: bool = False

    @property
    def cache(self) -> Path:
        from huggingface_hub import constants

        return Path(constants.HF_HUB_CACHE)

    def bytes_to_fetch(self) -> int:
        try:
            files = self._snapshot(dry_run=True)
        except ValueError as unreachable:
            try:  # compute nodes are often offline, with the weights already in the cache
                self._snapshot(local_files_only=True)
            except ValueError:
                raise unreachable from None
            return 0
        return sum(file.file_size or 0 for file in files if file.will_download)

    def fetch(self) -> Path:
        """The cached folder, whose name is the commit."""
        return Path(self._snapshot())

    def _snapshot(self, **options: Any) -> Any:
        advice = "run again to go on, or give a copy as --weights"
        files = _HUB_VAE_FILES if self.vae_only else _HUB_FILES
        for model in MODELS.values():
            if model.unused and any(tier.repo == self.repo for tier in model.tiers.values()):
                options["ignore_patterns"] = list(model.unused)
        return hub_snapshot(self.repo, advice, revision=self.revision, allow_patterns=files, **options)


def hub_snapshot(repo: str, advice: str, **options: Any) -> Any:
    """The hub's `snapshot_download`, with any failure as one line that ends in the advice."""
    from huggingface_hub import snapshot_download

    try:
        return snapshot_download(repo, **options)
    except Exception as error:  # the hub's HTTP client has exceptions of its own
        cause = first_line(error.__cause__ or error)
        raise ValueError(f"cannot get {repo} from the hub ({cause}); {advice}") from error


def _config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is not a JSON object: {error}") from error
