"""Joining the IR of an entry point and of all that it calls into one object file."""

from collections.abc import Sequence

from llvmlite import binding

from tokmill.jit import cpus
from tokmill.jit.machine_code import ENTRY_SYMBOL, MachineCode
from tokmill.jit.words import PACKS_BITS_SYMBOL

_ROUNDS = 2  # the second makes the drafters that keep a trie a tenth faster


def link(wrapper: str, kernels: Sequence[bytes], cpu: cpus.Cpu) -> MachineCode:
    context = binding.create_context()
    module = binding.parse_assembly(wrapper, context)
    packs_bits = f"@{PACKS_BITS_SYMBOL} = constant i1 {int(cpu.packs_bits)}"
    module.link_in(binding.parse_assembly(packs_bits, context))
    for bitcode in kernels:
        module.link_in(binding.parse_bitcode(bitcode, context))
    for value in _values_of(module):
        if not value.is_declaration and value.name != ENTRY_SYMBOL:
            # LLVM would inline every internal function that has one caller, which slows the
            # encoder by a tenth.
            value.linkage = "linkonce_odr" if value.is_function else "internal"
    module.verify()

    machine = cpus.target_machine(cpu)
    for _ in range(_ROUNDS):
        _optimize(module, machine)

    declared = [value.name for value in _values_of(module) if value.is_declaration]
    imports = [name for name in declared if not name.startswith("llvm.")]
    if of_numba := [name for name in imports if name.startswith(("numba", "NRT_"))]:
        raise ValueError(f"the code would run only beside Numba, as it calls {of_numba[0]}")
    return MachineCode(machine.emit_object(module), imports)


def _optimize(module: binding.ModuleRef, machine: binding.TargetMachine) -> None:
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = True
    tuning.slp_vectorization = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)


def _values_of(module: binding.ModuleRef) -> list[binding.ValueRef]:
    return [*module.functions, *module.global_variables]
