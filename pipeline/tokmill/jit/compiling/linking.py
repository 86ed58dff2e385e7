"""This module joins the IR of an entry point, and of all that it calls, into one object file."""

from collections.abc import Sequence

from llvmlite import binding

from tokmill.jit import cpus
from tokmill.jit.machine_code import ENTRY_SYMBOL, MachineCode
from tokmill.jit.words import PACKS_BITS_SYMBOL

_OPTIMIZATION_ROUNDS = 2  # the second makes the drafters that keep a trie a tenth faster
_NUMBA_SYMBOL_PREFIXES = ("numba", "NRT_")


def link(wrapper_ir: str, bitcodes: Sequence[bytes], cpu: cpus.Cpu) -> MachineCode:
    """Link an entry point's wrapper with the bitcode of its kernels, and optimize for one CPU."""
    context = binding.create_context()
    module = binding.parse_assembly(wrapper_ir, context)
    packs_bits = "true" if cpu.packs_bits else "false"
    packs_bits_ir = f"@{PACKS_BITS_SYMBOL} = constant i1 {packs_bits}"
    module.link_in(binding.parse_assembly(packs_bits_ir, context))
    for bitcode in bitcodes:
        module.link_in(binding.parse_bitcode(bitcode, context))
    _export_only_the_entry(module)
    module.verify()

    machine = cpus.target_machine(cpu)
    for _ in range(_OPTIMIZATION_ROUNDS):
        _optimize(module, machine)

    imports = _imports_of(module)
    for name in imports:
        if name.startswith(_NUMBA_SYMBOL_PREFIXES):
            raise ValueError(f"the code would run only beside Numba, as it calls {name}")
    return MachineCode(machine.emit_object(module), imports)


def _export_only_the_entry(module: binding.ModuleRef) -> None:
    """Let LLVM drop every other definition once nothing uses it."""
    for symbol in _symbols_of(module):
        if symbol.is_declaration or symbol.name == ENTRY_SYMBOL:
            continue
        # Functions are not made "internal", since LLVM would then inline every one that has a
        # single caller. That slows the encoder by a tenth.
        symbol.linkage = "linkonce_odr" if symbol.is_function else "internal"


def _optimize(module: binding.ModuleRef, machine: binding.TargetMachine) -> None:
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = True
    tuning.slp_vectorization = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)


def _imports_of(module: binding.ModuleRef) -> list[str]:
    """Return the names that a module uses but does not define, apart from LLVM's intrinsics."""
    undefined = [symbol.name for symbol in _symbols_of(module) if symbol.is_declaration]
    return [name for name in undefined if not name.startswith("llvm.")]


def _symbols_of(module: binding.ModuleRef) -> list[binding.ValueRef]:
    return [*module.functions, *module.global_variables]
