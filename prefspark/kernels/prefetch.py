"""A hint to the processor, which Numba does not offer."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


def _compile_prefetch(_: Any, array: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.gep(
            context.make_array(array)(context, builder, values[0]).data, values[1:]
        )
        pointer, flag = cgutils.voidptr_t, cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        # To read, into every level of the cache, as data.
        builder.call(function, [builder.bitcast(address, pointer), flag(0), flag(3), flag(1)])

    return numba.void(array, numba.intp), generate


# prefetch(array, place), in a kernel, starts to load array.flat[place] and does not wait for it.
prefetch: Callable[..., Any] = intrinsic(_compile_prefetch)
