"""Code is compiled for this machine's CPU, or for a *level*, which many CPUs support."""

import functools
import os
from typing import NamedTuple

from llvmlite import binding

# The features that each level of the x86-64 psABI adds to the one before, in LLVM's names.
_X86_LEVELS = {
    "x86-64": ("sse2",),
    "x86-64-v2": ("cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"),
    "x86-64-v3": ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"),
    "x86-64-v4": ("avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"),
}
_OTHER_ARCHITECTURES_LEVELS: dict[str, tuple[str, ...]] = {"generic": ()}


class Cpu(NamedTuple):
    """A CPU or a level is described as LLVM does it."""

    name: str
    features: str = ""  # as in `+avx2,-avx512f`. If this is empty, the name implies them.

    @property
    def packs_bits(self) -> bool:
        """Tell whether `words.set_bits` is a single instruction on this CPU."""
        return "+avx512vbmi2" in self.features.split(",")


def levels() -> list[Cpu]:
    """Return the levels of this machine's architecture, from the lowest up."""
    return [Cpu(name) for name in _features_by_level()]


def usual_level() -> Cpu:
    """Return the level that nearly every server of this architecture supports."""
    with_avx2 = Cpu("x86-64-v3")
    return with_avx2 if with_avx2 in levels() else levels()[0]


@functools.cache
def own() -> Cpu:
    """Return this machine's CPU, unless Numba's environment variables name another."""
    if name := os.environ.get("NUMBA_CPU_NAME"):
        return Cpu(name, os.environ.get("NUMBA_CPU_FEATURES", ""))
    return Cpu(binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())


def runnable() -> list[Cpu]:
    """Return this CPU and the levels whose code it can run, the fastest first."""
    features = own().features.split(",")
    supported_levels = []
    for name, needed_features in _features_by_level().items():
        if any(f"+{feature}" not in features for feature in needed_features):
            break
        supported_levels.append(Cpu(name))
    return [own(), *reversed(supported_levels)]


def target_machine(cpu: Cpu) -> binding.TargetMachine:
    """Return LLVM's code generator, set up as Numba does for code that runs in its process."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    if target.name.startswith("x86"):
        relocation = "static"
    elif target.name.startswith("ppc"):
        relocation = "pic"
    else:
        relocation = "default"
    return target.create_target_machine(cpu.name, cpu.features, opt=3, reloc=relocation, jit=True)


def _features_by_level() -> dict[str, tuple[str, ...]]:
    if binding.get_process_triple().startswith("x86_64"):
        return _X86_LEVELS
    return _OTHER_ARCHITECTURES_LEVELS
