"""Finding the files of a folder that each add one format, shape or the like."""

import functools
import importlib
import pkgutil
from types import ModuleType
from typing import Any


@functools.cache
def classes_in(package: ModuleType, base: type) -> tuple[Any, ...]:
    """The subclasses of `base` that have a `name`, in the order of their files' names."""
    found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    return tuple(
        kind
        for module in (importlib.import_module(one.name) for one in found)
        for kind in vars(module).values()
        if isinstance(kind, type) and issubclass(kind, base)
        if kind.__module__ == module.__name__ and getattr(kind, "name", None)
    )
