"""This module finds the classes of a package in which each file adds a format, a shape or so."""

import functools
import importlib
import pkgutil
from types import ModuleType
from typing import Any


@functools.cache
def classes_in(package: ModuleType, base: type) -> tuple[Any, ...]:
    """Return the subclasses of `base` that have a `name`, in the order of their files' names."""
    classes = []
    for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        module = importlib.import_module(found.name)
        for value in vars(module).values():
            if not (isinstance(value, type) and issubclass(value, base)):
                continue
            is_defined_here = value.__module__ == module.__name__
            if is_defined_here and getattr(value, "name", None):
                classes.append(value)
    return tuple(classes)
