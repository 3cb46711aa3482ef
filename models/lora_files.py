"""Which LoRA file goes into which transformer. Imports no torch, so that bad options fail at once."""

import glob
import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from safetensors import SafetensorError, safe_open

from trajprobe.models.catalog import Model
from trajprobe.models.weights import hub_snapshot

VBVR = "Video-Reason/VBVR-Wan2.2-diffsynth"
ONLY, HIGH, LOW = "transformer", "high_noise", "low_noise"
EXPERTS = {1: (ONLY,), 2: (HIGH, LOW)}  # by their number, in the order of `Adapter.transformers`

_PEFT_WEIGHTS, _PEFT_CONFIG = "adapter_model.safetensors", "adapter_config.json"
_REPO = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?")
_FILE_ENDINGS = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_ADVICE = "check the name, or give a copy of the LoRA as a folder or file"

Given = tuple[str | None, Path]  # a file, and the expert that the user named for it


@dataclass(frozen=True)
class LoraChoice:
    """`identity` is a hub repository at a commit, or each expert with its file's digest."""

    identity: str
    experts: int
    files: dict[str, Path] | None = None  # None for the hub

    def fetch(self) -> dict[str, Path]:
        """Each expert's file, downloaded if need be."""
        if self.files is None:
            repo, commit = self.identity.split("@")
            return _assign(_local(str(_download(repo, commit, self.experts))), self.experts)
        if _identity(self.files) != self.identity:
            raise ValueError(f"{' or '.join(map(str, self.files.values()))} has changed since this run began")
        return self.files


def choose_lora(texts: Sequence[str], model: Model, recorded: str | None = None) -> LoraChoice:
    """From the values of `--lora`. `recorded` is the identity in the run that is being resumed.

    A new run downloads a hub repository here. A resumed one stays at its commit, and needs it only in `fetch`.
    """
    return choose_for(texts, model.experts, recorded)


def choose_for(texts: Sequence[str], experts: int, recorded: str | None = None) -> LoraChoice:
    """For a model with so many transformers."""
    if not texts or not all(texts):
        raise ValueError("name a LoRA: a .safetensors file, a folder or a hub repository")
    for text in texts:
        if (match := _REPO.fullmatch(text)) and not text.endswith(_FILE_ENDINGS) and not Path(text).exists():
            if len(texts) > 1:
                raise ValueError(f"there is no folder {text}, and a hub repository cannot be combined with other LoRAs")
            repo, revision = match.groups()
            return LoraChoice(f"{repo}@{_commit(repo, revision, experts, recorded)}", experts)
    files = _assign([one for text in texts for one in _local(text)], experts)
    return LoraChoice(_identity(files), experts, files)


def check_scale(scale: float) -> None:
    if not math.isfinite(scale) or scale == 0:
        raise ValueError(f"a LoRA's scale must be a finite number other than 0, not {scale}")


def peft_config(path: Path) -> Path | None:
    """Where peft keeps a LoRA's alpha, if this is one of its folders."""
    config = path.with_name(_PEFT_CONFIG)
    return config if path.name == _PEFT_WEIGHTS and config.is_file() else None


def _local(text: str) -> list[Given]:
    match = re.fullmatch(r"(high|low)=(.+)", text)
    expert, path = (f"{match[1]}_noise", Path(match[2])) if match else (None, Path(text))
    path = path.expanduser().absolute()  # not resolved: a link's own name may tell the expert
    files = _files_in(path) if path.is_dir() else [path]
    for file in files:
        _check_header(file)
    return [(expert, file) for file in files]


def _files_in(folder: Path, names: Sequence[str] | None = None) -> list[Path]:
    """The LoRA that a folder stands for. `names` are those of a repository that is not downloaded yet."""
    found = sorted(file.name for file in folder.iterdir()) if names is None else names
    files = [folder / name for name in found if re.fullmatch(r"[^./][^/]*\.safetensors", name)]
    if not files:
        raise ValueError(f"{folder} holds no .safetensors file")
    if set(pair := [folder / f"{expert}_lora.safetensors" for expert in (HIGH, LOW)]) <= set(files):
        return pair
    if len(files) > 1 and (len(files) > 2 or set(map(_named_expert, files)) != {HIGH, LOW}):
        raise ValueError(f"{folder} holds {len(files)} .safetensors files, such as {files[0].name}; give a LoRA's own")
    return files


def _check_header(path: Path) -> None:
    if not path.is_file():
        raise ValueError(f"there is no LoRA at {path}")
    try:
        with safe_open(path, "numpy") as file:
            keys = file.keys()
    except (SafetensorError, OSError) as error:
        raise ValueError(
            f"{path} is not a whole .safetensors file ({error}); pickles are refused, since they can run code"
        ) from error
    if not any(re.search(r"\.lora[._](A|down)\.", key) for key in keys):
        raise ValueError(f"{path} holds no LoRA: none of its {len(keys)} tensors is a lora_A or lora_down")


def _named_expert(path: Path) -> str | None:
    """As in wan_HighNoise, high_noise/epoch-0 (DiffSynth's training output) or style-LOW-e65."""
    for name, noise in ((path.stem, "[-_. ]?noise"), (path.parent.name, "[-_. ]?noise"), (path.stem, "(?![a-z])")):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
        if len(found := set(re.findall(rf"(?<![a-z])(high|low){noise}", words))) == 1:
            return f"{found.pop()}_noise"
    return None


def _assign(given: list[Given], experts: int) -> dict[str, Path]:
    if experts not in EXPERTS:
        raise ValueError(f"a LoRA goes into one or two transformers, not {experts}")
    if experts == 1:
        if len(given) > 1 or given[0][0]:
            raise ValueError("this model has one transformer, so it takes one LoRA file, without high= or low=")
        return {ONLY: given[0][1]}
    files: dict[str, Path] = {}
    for stated, path in given:
        named = stated or _named_expert(path)
        for expert in [named] if named else EXPERTS[2]:
            if expert in files:
                raise ValueError(
                    f"{files[expert]} and {path} are both for the {expert} expert; give high=FILE and low=FILE"
                )
            files[expert] = path
    if len(files) == 1 and not given[0][0]:
        ((expert, path),) = files.items()
        raise ValueError(
            f"by its name {path} is for the {expert} expert; give the other expert's file too, or "
            f"{expert.removesuffix('_noise')}={path} to apply it alone, or high= and low= to apply it to both"
        )
    return dict(sorted(files.items()))


def _identity(files: dict[str, Path]) -> str:
    digests = {path: _digest(path) for path in set(files.values())}
    return ", ".join(f"{expert} " * (expert != ONLY) + digests[path] for expert, path in files.items())


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        if config := peft_config(path):
            digest.update(config.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read the LoRA {path}: {error.strerror}") from error
    return f"sha256:{digest.hexdigest()[:24]}"


def _commit(repo: str, revision: str | None, experts: int, recorded: str | None) -> str:
    if revision and _COMMIT.fullmatch(revision):
        return revision
    if recorded and recorded.startswith(f"{repo}@") and not revision:
        return recorded.removeprefix(f"{repo}@")
    folder = _download(repo, revision, experts)
    _assign(_local(str(folder)), experts)
    return folder.name


def _download(repo: str, revision: str | None, experts: int) -> Path:
    """The cached folder, whose name is the commit. The repository is listed first: it may hold a whole model."""
    snapshot = partial(hub_snapshot, repo, _ADVICE, revision=revision)
    try:
        listed = snapshot(allow_patterns=["*.safetensors"], dry_run=True)
    except ValueError as unreachable:
        try:  # compute nodes are often offline, with the files already in the cache
            return Path(snapshot(allow_patterns=[_PEFT_CONFIG], local_files_only=True))
        except ValueError:
            raise unreachable from None
    files = _files_in(Path(repo), sorted(file.filename for file in listed))
    _assign([(None, file) for file in files], experts)
    return Path(snapshot(allow_patterns=[*(glob.escape(file.name) for file in files), _PEFT_CONFIG]))
