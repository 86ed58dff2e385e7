"""A kernel's key: a hash of all the code and values that it is compiled from.

They are read from memory, as they were imported, and never from files, which an upgrade may have
replaced since. Only what the kernel reaches counts, so an edit elsewhere leaves its key alone.
"""

import functools
import hashlib
import marshal
import sys
import typing
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tokmill.jit import arrays, emitting

# What these define is known by its name.
_LIBRARIES = {"numba", "llvmlite", "numpy", *sys.stdlib_module_names}
_MARSHAL_VERSION = 2  # the last that writes equal values alike, whichever objects hold them
_PLAIN = {int, str, bytes, float, bool, type(None)}


def key_of(*roots: object) -> str:
    """An object with an attribute `made_of` stands for what that holds."""
    words, _ = _walk(roots)
    return hashlib.sha256(marshal.dumps(words, _MARSHAL_VERSION)).hexdigest()


def functions_reached(*roots: object) -> list[Any]:
    """All that the roots may call, at any depth, and the roots themselves."""
    _, functions = _walk(roots)
    return functions


def _walk(roots: tuple[object, ...]) -> tuple[list[object], list[Any]]:
    words: list[object] = []
    seen: dict[int, tuple[int, object]] = {}  # holds each object, so that its id is not reused
    waiting: list[Any] = [roots]
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            words.append((seen[id(value)][0],))
        else:
            if callable(value):  # only these can lead back to themselves
                seen[id(value)] = len(seen), value
            parts = _parts(value)
            # The parts that are not plain come later, and `...` keeps their places.
            words.append(type(value).__name__)
            words.append([part if type(part) in _PLAIN else ... for part in parts])
            waiting += [part for part in parts if type(part) not in _PLAIN]
    return words, [function for _, function in seen.values()]


def _parts(value: Any) -> list[Any]:
    if isinstance(value, (tuple, list)):
        return [getattr(value, "_fields", None), *value]
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, (set, frozenset)):
        return sorted(map(key_of, value))
    if isinstance(value, np.ndarray):
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()]
    if isinstance(value, CodeType):  # but not its file and lines
        names = value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_names
        return [value.co_code, value.co_exceptiontable, repr(names), *value.co_consts]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, *[value.__self__] * (not _is_library(value.__module__))]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if origin := typing.get_origin(value):
        return [origin, *typing.get_args(value)]
    if hasattr(value, "made_of"):
        return [value.made_of]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if isinstance(value, (type, FunctionType)):
        return [value.__module__, value.__qualname__, *_definition(value)]
    return [repr(value)] if _is_library(type(value).__module__) else [type(value), vars(value)]


def _definition(value: type | FunctionType) -> list[Any]:
    # The source of this package is in the name of every file of the disk cache.
    if _is_library(value.__module__) or value.__module__ in (arrays.__name__, emitting.__name__):
        return []
    if isinstance(value, FunctionType):
        names = list(dict.fromkeys(_names(value.__code__)))
        reached = [cell.cell_contents for cell in value.__closure__ or ()]
        reached += [value.__globals__[name] for name in names if name in value.__globals__]
        defaults = value.__defaults__, value.__kwdefaults__
        return [value.__code__, defaults, *_with_members(reached, names)]
    if issubclass(value, arrays.Bundle):  # a kernel sees only its fields
        return [arrays.fields_of(value)]
    own = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith(("__", "_abc"))}
    return [value.__bases__, own]


def _names(code: CodeType) -> Iterator[str]:
    """The globals and attributes that a function may use, those of inner functions too."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _with_members(values: list[Any], names: list[str]) -> list[Any]:
    """Add what `module.name` may stand for, at any depth."""
    opened = set()
    for value in values:  # the list grows meanwhile
        if isinstance(value, ModuleType) and not (_is_library(value.__name__) or value in opened):
            opened.add(value)
            values += [vars(value)[name] for name in names if name in vars(value)]
    return values


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES
