"""Import the modules that add models, tasks and raters from outside the package."""

import os
import sys
import threading
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

GROUP = "trajprobe.plugins"
VARIABLE = "TRAJPROBE_PLUGINS"

_lock = threading.RLock()
_tried: dict[str, ValueError | None] = {}  # None also while one is being imported, since it may call `load`
_installed: list[str] | None = None


def load() -> None:
    """Import each plugin once. One that has failed is a ValueError every time."""
    global _installed
    with _lock:
        if _installed is None:
            from importlib.metadata import entry_points

            _installed = sorted(point.module for point in entry_points(group=GROUP))
        named = filter(None, map(str.strip, os.environ.get(VARIABLE, "").split(",")))
        for plugin in [*_installed, *named]:
            if plugin not in _tried:
                _try(plugin)
            if error := _tried[plugin]:
                raise error


def _try(plugin: str) -> None:
    _tried[plugin] = None
    try:
        if plugin.endswith(".py"):
            _import_file(Path(plugin).expanduser().resolve())
        else:
            import_module(plugin)
    except Exception as cause:
        source = f"the entry points {GROUP}" if plugin in (_installed or ()) else VARIABLE
        error = ValueError(f"the plugin {plugin}, named in {source}, fails: {type(cause).__name__}: {cause}")
        error.__cause__ = cause
        _tried[plugin] = error


def _import_file(path: Path) -> None:
    """Under a name that shadows no other module, and is the same in every worker."""
    name = f"trajprobe_plugin_{path.stem.replace('.', '_')}"
    if other := sys.modules.get(name):
        if other.__file__ != str(path):
            raise ValueError(f"{other.__file__} has the same name; rename one")
        return
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
