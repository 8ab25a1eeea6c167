"""What the CPU's loops call, defined for Numba. Importing this module imports Numba."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload, overload_method

from unshade.runtime.ops.jit import iterate_indices
from unshade.runtime.ops.row_interpolation import GROUP_WIDTH, interpolate_row

# An unsigned index needs no check for a negative value, which would prevent vectorisation.
overload(iterate_indices, inline="always")(
    lambda start, stop: lambda start, stop: range(np.uint64(start), np.uint64(stop))
)
overload_method(types.Float, "clip")(
    lambda value, low, high: lambda value, low, high: min(max(value, np.float32(low)), np.float32(high))
)


def _get_element_pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The first two arguments are a tuple of contiguous one-dimensional arrays, and an index."""
    make_array = context.make_array(signature.args[0].dtype)
    arrays = (make_array(context, builder, array) for array in cgutils.unpack_tuple(builder, arguments[0]))
    return [builder.gep(array.data, [arguments[1]]) for array in arrays]


# A loop over a tuple would keep it in memory, which would prevent vectorisation, so these two are unrolled.
@intrinsic
def load_values(typing_context: Any, arrays: Any, index: Any) -> Any:
    """`load_values(arrays, index)` returns the element at `index` of each float32 array."""
    result_type = types.UniTuple(types.float32, len(arrays))

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = _get_element_pointers(context, builder, signature, arguments)
        return context.make_tuple(builder, result_type, [builder.load(pointer) for pointer in pointers])

    return result_type(arrays, index), generate_code


@intrinsic
def store_values(typing_context: Any, arrays: Any, index: Any, values: Any) -> Any:
    """`store_values(arrays, index, values)` sets the element at `index` of each float32 array."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = _get_element_pointers(context, builder, signature, arguments)
        for pointer, value in zip(pointers, cgutils.unpack_tuple(builder, arguments[2]), strict=True):
            builder.store(value, pointer)
        return context.get_dummy_value()

    return types.none(arrays, index, types.UniTuple(types.float32, len(arrays))), generate_code


@intrinsic
def _sum_group(typing_context: Any, row: Any, values: Any, cells: Any, weights: Any, group: Any) -> Any:
    """Set one group of `row` to `values[cells[group]] @ weights[group]`, in a vector, which Numba cannot express."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row, values, cells, weights = (
            context.make_array(signature.args[index])(context, builder, arguments[index]) for index in range(4)
        )
        vector_type = ir.VectorType(ir.FloatType(), GROUP_WIDTH)
        lane_zero = ir.Constant(ir.VectorType(ir.IntType(32), GROUP_WIDTH), None)
        zeros = ir.Constant(vector_type, None)

        def get_vector_pointer(array: Any, index: Any) -> Any:
            return builder.gep(builder.bitcast(array.data, vector_type.as_pointer()), [index])

        cell_count = builder.extract_value(cells.shape, 1)
        total = cgutils.alloca_once_value(builder, zeros)
        with cgutils.for_range(builder, cell_count) as loop:
            index = builder.add(builder.mul(arguments[4], cell_count), loop.index)
            cell = builder.zext(builder.load(builder.gep(cells.data, [index])), index.type)
            value = builder.insert_element(zeros, builder.load(builder.gep(values.data, [cell])), ir.IntType(32)(0))
            weight = builder.load(get_vector_pointer(weights, index), align=4)
            product = builder.fmul(builder.shuffle_vector(value, zeros, lane_zero), weight)
            builder.store(builder.fadd(builder.load(total), product), total)
        builder.store(builder.load(total), get_vector_pointer(row, arguments[4]), align=4)
        return context.get_dummy_value()

    return types.none(row, values, cells, weights, types.intp), generate_code


@overload(interpolate_row, inline="always")
def _overload_interpolate_row(row, values, taps, left, right):  # type: ignore[no-untyped-def]
    def interpolate_groups(row, values, taps, left, right):  # type: ignore[no-untyped-def]
        for group in range(left // GROUP_WIDTH, (right + GROUP_WIDTH - 1) // GROUP_WIDTH):
            _sum_group(row, values, taps[2], taps[3], group)  # type: ignore[call-arg]

    return interpolate_groups
