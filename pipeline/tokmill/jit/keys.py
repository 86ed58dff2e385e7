"""A kernel's *key* is a hash of all the code and values that it is compiled from.

These are read from memory, as they were imported, and never from files, which an upgrade may have
replaced since. Only what the kernel reaches counts, so an edit elsewhere leaves its key alone.
"""

import functools
import hashlib
import marshal
import sys
import typing
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tokmill.jit import arrays, emitting

# What these packages define is hashed by its name alone.
_LIBRARIES = {"numba", "llvmlite", "numpy", *sys.stdlib_module_names}
# So is what these modules define, since their source is in the name of every entry of the cache.
_MODULES_IN_EVERY_NAME = (arrays.__name__, emitting.__name__)
_MARSHAL_VERSION = 2  # the last that writes equal values alike, whichever objects hold them
_PLAIN_TYPES = {int, str, bytes, float, bool, type(None)}


class _Reached(NamedTuple):
    """A walk finds everything that some objects refer to, at any depth."""

    description: list[object]  # of all of it, in plain values that `marshal` can write
    callables: list[Any]


def key_of(*roots: object) -> str:
    """Return a hash of the roots and of all that they refer to.

    An object that has an attribute `key_parts` is hashed by that attribute alone.
    """
    description = _walk(roots).description
    return hashlib.sha256(marshal.dumps(description, _MARSHAL_VERSION)).hexdigest()


def functions_reached(*roots: object) -> list[Any]:
    """Return the roots, and all that they may call at any depth."""
    return _walk(roots).callables


def _walk(roots: tuple[object, ...]) -> _Reached:
    description: list[object] = []
    # Only callables can lead back to themselves, so only those are remembered. The list keeps
    # them alive, so that no other object takes over an id.
    callables: list[Any] = []
    callable_index_by_id: dict[int, int] = {}
    to_visit: list[Any] = [roots]
    while to_visit:
        value = to_visit.pop()
        if id(value) in callable_index_by_id:
            back_reference = (callable_index_by_id[id(value)],)
            description.append(back_reference)
            continue
        if callable(value):
            callable_index_by_id[id(value)] = len(callables)
            callables.append(value)

        plain_parts: list[object] = []
        for part in _parts_of(value):
            if type(part) in _PLAIN_TYPES:
                plain_parts.append(part)
            else:
                plain_parts.append(...)  # marks the position of a part that is described later
                to_visit.append(part)
        description += [type(value).__name__, plain_parts]
    return _Reached(description, callables)


def _parts_of(value: Any) -> list[Any]:
    """Return the objects that `value` is made of. None of them differs between processes."""
    if isinstance(value, (tuple, list)):
        field_names = getattr(value, "_fields", None)  # a named tuple has them
        return [field_names, *value]
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, (set, frozenset)):
        return sorted(key_of(member) for member in value)
    if isinstance(value, np.ndarray):
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()]
    if isinstance(value, CodeType):
        return _parts_of_code(value)
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        if _is_library(value.__module__):
            return [value.__func__]
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if generic_type := typing.get_origin(value):  # an annotation such as `tuple[int, int]`
        return [generic_type, *typing.get_args(value)]
    if hasattr(value, "key_parts"):
        return [value.key_parts]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if isinstance(value, (type, FunctionType)):
        return [value.__module__, value.__qualname__, *_definition_of(value)]
    if _is_library(type(value).__module__):
        return [repr(value)]
    return [type(value), vars(value)]


def _parts_of_code(code: CodeType) -> list[Any]:
    """Leave out the file and the line numbers, so that moving a function keeps its key."""
    names = (code.co_argcount, code.co_kwonlyargcount, code.co_varnames, code.co_names)
    return [code.co_code, code.co_exceptiontable, repr(names), *code.co_consts]


def _definition_of(value: type | FunctionType) -> list[Any]:
    if _is_library(value.__module__) or value.__module__ in _MODULES_IN_EVERY_NAME:
        return []
    if isinstance(value, FunctionType):
        return _definition_of_function(value)
    return _definition_of_class(value)


def _definition_of_function(function: FunctionType) -> list[Any]:
    """Return its code, its defaults, and the values outside it that it may use."""
    names = list(dict.fromkeys(_names_used(function.__code__)))
    closed_over = [cell.cell_contents for cell in function.__closure__ or ()]
    globals_used = [function.__globals__[name] for name in names if name in function.__globals__]
    used = _with_members_of_modules(closed_over + globals_used, names)
    defaults = (function.__defaults__, function.__kwdefaults__)
    return [function.__code__, defaults, *used]


def _definition_of_class(cls: type) -> list[Any]:
    if issubclass(cls, arrays.Bundle):  # a kernel sees only its fields
        return [arrays.fields_of(cls)]
    members = {}
    for name, member in vars(cls).items():
        is_bookkeeping = name.startswith(("__", "_abc")) and not callable(member)
        if not is_bookkeeping:
            members[name] = member
    return [cls.__bases__, members]


def _names_used(code: CodeType) -> Iterator[str]:
    """Yield the names of the globals and attributes that a function or its inner ones may use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_used(constant)


def _with_members_of_modules(values: list[Any], names: list[str]) -> list[Any]:
    """Return `values`, and all that `module.name` may stand for, for each module among them."""
    found = list(values)
    searched_modules = set()
    for value in found:  # the list grows meanwhile, so a module within a module is searched too
        if not isinstance(value, ModuleType):
            continue
        if _is_library(value.__name__) or value in searched_modules:
            continue
        searched_modules.add(value)
        members = vars(value)
        found += [members[name] for name in names if name in members]
    return found


def _is_library(module_name: str) -> bool:
    return module_name.partition(".")[0] in _LIBRARIES
