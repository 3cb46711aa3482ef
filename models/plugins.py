"""Import the modules that add models, tasks and raters from outside the package."""

import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

GROUP = "trajprobe.plugins"
VARIABLE = "TRAJPROBE_PLUGINS"
ADVICE = f"A plugin must be installed, or named in {VARIABLE}."

_lock = threading.RLock()
_tried: dict[str, Exception | None] = {}  # None also while one is being imported, since it may call `load`
_installed: list[str] | None = None
_deferred: list[tuple[str, str, Callable[[ModuleType], None]]] = []


def load() -> None:
    """Import each plugin once. One that has failed is a ValueError every time."""
    global _installed
    with _lock:
        if _installed is None:
            from importlib.metadata import entry_points

            _installed = sorted(point.module for point in entry_points(group=GROUP))
        named = filter(None, map(str.strip, os.environ.get(VARIABLE, "").split(",")))
        for plugin in _installed:
            _once(f"the plugin {plugin}, an entry point of {GROUP},", partial(import_module, plugin))
        for plugin in named:
            load_one = _import_file if plugin.endswith(".py") else import_module
            _once(f"the plugin {plugin}, named in {VARIABLE},", partial(load_one, plugin))
        for what, module, action in _deferred:
            if module in sys.modules:
                _once(what, partial(action, import_module(module)))


def defer(what: str, module: str, action: Callable[[ModuleType], None]) -> None:
    """Have `load` do this with a module that is slow to import, once something else has needed it."""
    _deferred.append((what, module, action))


def _once(what: str, action: Callable[[], object]) -> None:
    if what not in _tried:
        _tried[what] = None
        try:
            action()
        except Exception as error:
            _tried[what] = error
    if cause := _tried[what]:
        raise ValueError(f"{what} fails: {type(cause).__name__}: {cause}") from cause


def _import_file(file: str) -> None:
    """Under a name that shadows no other module, and is the same in every worker."""
    path = Path(file).expanduser().resolve()
    name = f"trajprobe_plugin_{path.stem.replace('.', '_')}"
    if other := sys.modules.get(name):
        if other.__file__ != str(path):
            raise ValueError(f"{other.__file__} has the same name; rename one")
        return
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
