"""Spares a short command the modules that its libraries import and it never uses: a seventh of its time."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType, SimpleNamespace

UNUSED = ("urllib.parse", "msgspec._json_schema", "msgspec.inspect")


class _Deferred(ModuleType):
    """Loads the real module if one of its functions is called after all."""

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *args, **kwargs: getattr(import_module(self.__name__), name)(*args, **kwargs)


def load_libraries_alone() -> None:
    """The stand-ins are there only meanwhile, so any later import gets the real module."""
    stand_ins: dict[str, object] = {name: _Deferred(name) for name in UNUSED}
    stand_ins["typing_extensions"] = None  # msgspec takes it only if it finds it
    stand_ins["platform"] = SimpleNamespace(system=lambda: os.uname().sysname)  # all that uuid asks
    absent = {name: module for name, module in stand_ins.items() if name not in sys.modules}
    sys.modules.update(absent)  # type: ignore[arg-type]
    try:
        import_module("msgspec")
        import_module("pathlib")
    finally:
        for name, module in absent.items():
            del sys.modules[name]
            package, _, child = name.rpartition(".")
            if package in sys.modules and getattr(sys.modules[package], child, None) is module:
                delattr(sys.modules[package], child)
