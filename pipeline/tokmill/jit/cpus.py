"""The CPUs that code is compiled for: this one, and the levels that many CPUs support."""

import functools
import os
from typing import NamedTuple

from llvmlite import binding

# What each level of the x86-64 psABI adds to the one before, in LLVM's names.
_X86_LEVELS = {
    "x86-64": ("sse2",),
    "x86-64-v2": ("cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"),
    "x86-64-v3": ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"),
    "x86-64-v4": ("avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"),
}
_OTHER_LEVELS: dict[str, tuple[str, ...]] = {"generic": ()}


class Cpu(NamedTuple):
    name: str  # LLVM's
    features: str = ""  # as in `+avx2,-avx512f`. Without any, those that the name stands for.

    @property
    def packs_bits(self) -> bool:
        return "+avx512vbmi2" in self.features.split(",")


def levels() -> list[Cpu]:
    """Those of this machine's architecture, from the lowest up."""
    return list(map(Cpu, _features_by_level()))


def usual_level() -> Cpu:
    """The one that nearly every server of this architecture supports."""
    return Cpu("x86-64-v3") if Cpu("x86-64-v3") in levels() else levels()[0]


@functools.cache
def own() -> Cpu:
    """Numba's variables stand for another CPU here as they do there."""
    if name := os.environ.get("NUMBA_CPU_NAME"):
        return Cpu(name, os.environ.get("NUMBA_CPU_FEATURES", ""))
    return Cpu(binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())


def runnable() -> list[Cpu]:
    """Those whose code this CPU can run, the fastest first."""
    features = own().features.split(",")
    supported = []
    for name, needed in _features_by_level().items():
        if any(f"+{feature}" not in features for feature in needed):
            break
        supported.append(Cpu(name))
    return [own(), *reversed(supported)]


def target_machine(cpu: Cpu) -> binding.TargetMachine:
    """With the settings that Numba gives code which it loads into its own process."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    relocation = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine(cpu.name, cpu.features, opt=3, reloc=relocation, jit=True)


def _features_by_level() -> dict[str, tuple[str, ...]]:
    return _X86_LEVELS if binding.get_process_triple().startswith("x86_64") else _OTHER_LEVELS
