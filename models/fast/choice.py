"""Which fast paths are asked for. Imports no torch, so that bad options fail at once."""

from dataclasses import dataclass

# Exact back ends only, by Diffusers' names. The first is PyTorch's own choice, which stock Diffusers uses.
ATTENTION = {
    "native": "native",
    "cudnn": "_native_cudnn",
    "flash": "_native_flash",
    "flash2": "flash",
    "flash3": "_flash_3",
    "xformers": "xformers",
}
OFF = "off"


@dataclass(frozen=True)
class Speed:
    """`attention` and `compile` are None until they are chosen for a machine."""

    stock: bool = False
    attention: str | None = None
    compile: bool | None = None

    @classmethod
    def asked(cls, *, stock: bool, attention: str, compile: bool | None) -> Speed:
        name = attention.strip().lower()
        if name not in ("auto", *ATTENTION):
            raise ValueError(f"unknown attention back end {attention!r}; choose auto, {', '.join(ATTENTION)}")
        if stock and (compile or name not in ("auto", "native")):
            raise ValueError("--stock turns every fast path off, so it takes no --attention or --compile")
        return cls(stock, None if name == "auto" else name, compile)
