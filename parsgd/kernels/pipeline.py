"""Numba's compiler, arranged for one loop that is composed of many small helpers.

Left alone, Numba treats each helper as a program of its own. It optimises the helper, generates
machine code that nothing will call, and takes nested tuples apart into a hundred scalars for
every call. Here a helper is only translated to LLVM's IR, tuples are passed whole, and the
optimiser runs once, on the finished loop. Most of parsgd's use of Numba's internals is here.
"""

import collections
import copy
import functools
import platform
import re
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from numba import types
from numba.core import (
    bytecode,
    callconv,
    codegen,
    compiler,
    cpu,
    fastmathpass,
    ir,
    lowering,
    registry,
    targetconfig,
    typed_passes,
    untyped_passes,
)
from numba.core.compiler_machinery import LoweringPass, register_pass
from numba.core.runtime import rtsys

from parsgd.kernels import stacks
from parsgd.kernels.intrinsics import largest, smallest
from parsgd.support.values import is_built_in

TARGET = registry.cpu_target

# Numba makes a symbol unique with a count that starts afresh in each process. Two versions of a
# function that come from the cache could then share a symbol, and one would run for the other.
bytecode.FunctionIdentity._unique_ids = iter(lambda: uuid.uuid4().int >> 64, None)

# Numba's names for an address, and for a block of `objmode`.
_LOCAL_VARIABLES = "numba.dynamic.globals", "cached_objmode_dispatcher"
# Code that makes Python objects has a table of constants, and holds this message about it.
_USES_ENVIRONMENT = r"missing Environment: (\w+)"
# The symbols that Numba defines only while it compiles. The last is for a recursive call.
_LATE_SYMBOLS = "NRT_", "_numba_", ".numba.unresolved$"

# These serve parts of Python that parsgd's own compiled code does not use.
_UNUSED_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.RewriteSemanticConstants,
    untyped_passes.DeadBranchPrune,
    untyped_passes.RewriteDynamicRaises,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
    typed_passes.NoPythonSupportedFeatureValidation,
)


def tuple_classes(kind: Any) -> Iterator[Any]:
    """The named tuples' classes within a Numba type."""
    if isinstance(kind, types.BaseNamedTuple):
        yield kind.instance_class
    for part in kind.types if isinstance(kind, types.BaseTuple) else ():
        yield from tuple_classes(part)


class _WholeArguments:
    """Takes the place of Numba's `ArgPacker`, which flattens every tuple."""

    def __init__(self, argument_types: list[Any]) -> None:
        self.argument_types = argument_types

    def as_arguments(self, builder: Any, values: Any) -> Any:
        return values

    from_arguments = as_arguments

    def assign_names(self, values: Any, names: Any) -> None:
        pass


class _HelperConvention(callconv.CPUCallConv):
    def _get_arg_packer(self, argtypes: Any) -> _WholeArguments:
        return _WholeArguments([self.context.get_value_type(kind) for kind in argtypes])


class _Context(cpu.CPUContext):
    call_conv: Any = None  # in Numba's class, this cannot be set


def _with_convention(context: Any, convention: Any) -> Any:
    context = copy.copy(context)
    context.__class__, context.call_conv = _Context, convention
    return context


def for_helpers(context: Any) -> Any:
    """A copy of a target context that declares and calls functions as helpers are called."""
    return _with_convention(context, _HelperConvention(context))


class Library(codegen.JITCodeLibrary):
    """Machine code that is optimised once, after all its helpers have been linked in."""

    def __init__(self, name: str) -> None:
        super().__init__(TARGET.target_context.codegen(), name)
        self.enable_object_caching()
        self.symbol = name

    def undefined_symbols(self) -> set[str]:
        module = self._final_module
        return {
            each.name
            for each in (*module.functions, *module.global_variables)
            if each.is_declaration
        }

    def is_portable(self, own_environment: str = "") -> bool:
        """Whether the code can run in another process.

        It cannot if it holds an address, as of a global array that is too large to be copied into
        it, or if it needs more of Numba's run time than its own environment, as `print` does.
        """
        module, undefined = self._final_module, self.undefined_symbols()
        if any(variable.name.startswith(_LOCAL_VARIABLES) for variable in module.global_variables):
            return False
        if self._reload_init or any(name.startswith(_LATE_SYMBOLS) for name in undefined):
            return False
        if "numba_gil_ensure" not in undefined:  # it never enters Python
            return True
        return set(re.findall(_USES_ENVIRONMENT, str(module))) <= {own_environment}

    def add_linking_library(self, library: Any) -> None:
        if library is not rtsys.library:  # nothing here counts references
            super().add_linking_library(library)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _inline_helpers(self) -> None:
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_global_dead_code_eliminate_pass()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(self._final_module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        self._inline_helpers()
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class InlinedLibrary(Library):
    """One helper as IR, with the helpers that it calls inlined. It never becomes machine code."""

    def _optimize_final_module(self) -> None:
        self._inline_helpers()

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @classmethod
    def from_bitcode(cls, name: str, bitcode: bytes) -> "InlinedLibrary":
        library = cls(name)
        library._final_module, library._finalized = llvm.parse_bitcode(bitcode), True
        return library


@functools.cache
def _without_gathers() -> str:
    """A function attribute that keeps gather and scatter instructions out of the code.

    LLVM takes them to be quick on Intel's processors, but there too separate loads do as well.
    """
    features = TARGET.target_context.codegen()._tm_features
    return f'"target-features"="{features},+prefer-no-gather,+prefer-no-scatter"'


class _Lower(lowering.Lower):
    def setup_function(self, fndesc: Any) -> None:
        super().setup_function(fndesc)
        if platform.machine() == "x86_64":
            set.add(self.function.attributes, _without_gathers())  # llvmlite would refuse it

    def _find_singly_assigned_variable(self) -> None:
        """Keep the arguments in registers. On the stack, each use would copy the whole tuple."""
        super()._find_singly_assigned_variable()
        assigned = collections.Counter(
            statement.target.name
            for block in self.blocks.values()
            for statement in block.find_insts(ir.Assign)
        )
        self._singly_assigned_vars |= {n for n in self.func_ir.arg_names if assigned[n] == 1}


class _LowerHelper(_Lower):
    context: Any

    def lower(self) -> None:
        self.fndesc.mangled_name = self.library.symbol
        self.lower_normal_function(self.fndesc)
        if self.context.fastmath:
            fastmathpass.rewrite_module(self.module, self.context.fastmath)
        self.library.add_ir_module(self.module)

    @property
    def call_conv(self) -> Any:
        return _HelperConvention(self.context)

    def setup_function(self, fndesc: Any) -> None:
        context, self.context = self.context, for_helpers(self.context)
        super().setup_function(fndesc)
        self.context = context


class _LowerKernel(_Lower):
    def create_cpython_wrapper(self, release_gil: bool = False) -> None:
        """A kernel gets a stack of its own if the class of an argument says how to launch it."""
        context = self.context
        for kind in (kind for given in self.fndesc.argtypes for kind in tuple_classes(given)):
            if getattr(kind, "launch_kernel", None) and stacks.IS_SUPPORTED:
                convention = stacks.OwnStackConvention(self.context, kind.launch_kernel)
                context = _with_convention(self.context, convention)
        wrapped = self.library, self.fndesc, self.env, self.call_helper
        context.create_cpython_wrapper(*wrapped, release_gil=release_gil)

    def setup_function(self, fndesc: Any) -> None:
        super().setup_function(fndesc)
        if not fndesc.inline:  # or Python's wrapper would get a second copy of the loop
            self.function.attributes.add("noinline")


@register_pass(mutates_CFG=True, analysis_only=False)
class _HelperLowering(typed_passes.NativeLowering):
    _name = "parsgd_helper_lowering"
    lowering_class = _LowerHelper


@register_pass(mutates_CFG=True, analysis_only=False)
class _KernelLowering(typed_passes.NativeLowering):
    _name = "parsgd_kernel_lowering"
    lowering_class = _LowerKernel


@register_pass(mutates_CFG=False, analysis_only=False)
class _DirectMinAndMax(LoweringPass):
    """Numba would compile a whole function for each new pair of types that `min` is given."""

    _name = "parsgd_direct_min_and_max"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for statement in block.find_insts(ir.Assign):
                found = statement.value
                if isinstance(found, ir.Global) and (found.value is min or found.value is max):
                    found.value = smallest if found.value is min else largest
        return True


class _AmbientFlags(compiler.Flags):
    """What Numba's own functions, such as `min`, see of the function that calls them.

    Numba keys its caches on these, and takes long to compare them. So there is one object for
    each setting of fast-math, and it is compared by identity.
    """

    __hash__, __eq__ = object.__hash__, object.__eq__


@functools.cache
def _ambient_flags(fastmath: frozenset[str]) -> _AmbientFlags:
    flags = _AmbientFlags()
    options = {"nopython": True, "_nrt": False, "error_model": "numpy", "forceinline": True}
    TARGET.options.parse_as_flags(flags, options | {"fastmath": set(fastmath)})
    return flags


class _Compiler(compiler.CompilerBase):
    lowering: type

    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        is_ours = is_built_in(self.state.func_id.func)
        manager.passes = [
            (self.lowering if step is typed_passes.NativeLowering else step, description)
            for step, description in manager.passes
            if not (is_ours and step in _UNUSED_PASSES)
        ]
        if is_ours:
            manager.add_pass_after(_DirectMinAndMax, untyped_passes.IRProcessing)
        manager.finalize()
        return [manager]

    def _compile_core(self) -> Any:
        state = self.state
        state.library = state.library or Library(state.func_id.func_qualname)
        with targetconfig.ConfigStack().enter(
            _ambient_flags(frozenset(state.flags.fastmath.flags))
        ):
            self.define_pipelines()[0].run(state)
        state.pipeline = None
        return state.cr


class KernelCompiler(_Compiler):
    """Compiles a function that Python calls."""

    lowering = _KernelLowering


class _HelperCompiler(_Compiler):
    lowering = _HelperLowering


class Declaration(NamedTuple):
    """The fields of Numba's function descriptor that a call needs."""

    mangled_name: str
    restype: Any
    argtypes: tuple[Any, ...]
    args: tuple[str, ...] = ()
    noalias: bool = False
    inline: bool = False


def compile_helper(
    function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any], into: Library
) -> Any:
    """Compile a function that only compiled code calls, and return the type of its result."""
    flags = compiler.Flags()
    TARGET.options.parse_as_flags(flags, {"nopython": True, **options})
    flags.no_compile = flags.no_cpython_wrapper = True
    flags.forceinline = isinstance(into, InlinedLibrary)
    contexts = TARGET.typing_context, TARGET.target_context
    result = _HelperCompiler(*contexts, into, arguments, None, flags, {}).compile_extra(function)
    into.finalize()
    return result.signature.return_type
