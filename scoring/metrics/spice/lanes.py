"""Sixteen float32 values as one vector, for Numba.

Most rows of a chart are shorter than the loops that a compiler will vectorise by itself.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ABSENT = _VECTOR([float("-inf")] * LANES)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Lanes")


register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))
_LANES = _Lanes()


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.bitcast(builder.gep(array.data, [values[1]]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Read a vector's values from ``array[index]`` on. Nothing checks the bounds."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4, typ=_VECTOR)

    return _LANES(array, types.int64), emit


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write a vector's values from ``array[index]`` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, types.int64, _LANES), emit


def _spread(builder: Any, value: Any) -> Any:
    one = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), LANES)(None))


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """Put one value in every lane."""
    return _LANES(types.float32), lambda context, builder, kinds, values: _spread(builder, *values)


@intrinsic
def plus(_: Any, a: Any, b: Any) -> Any:
    """Add lane by lane, rounding to float32."""
    return _LANES(a, b), lambda context, builder, signature, values: builder.fadd(*values)


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """Take each lane's maximum. A lane that holds NaN has no meaning afterwards."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # A comparison and a choice would be compiled to a masked store, which is slow on AMD's.
        kind = ir.FunctionType(_VECTOR, [_VECTOR, _VECTOR])
        maximum = cgutils.get_or_insert_function(builder.module, kind, f"llvm.maxnum.v{LANES}f32")
        return builder.call(maximum, values, fastmath=("nnan", "nsz"))

    return _LANES(a, b), emit


@intrinsic
def first(_: Any, lanes: Any, count: Any) -> Any:
    """Keep the first ``count`` lanes, and make the others minus infinity."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        numbers = _VECTOR([float(lane) for lane in range(LANES)])
        limit = _spread(builder, builder.sitofp(values[1], ir.FloatType()))
        return builder.select(builder.fcmp_ordered("<", numbers, limit), values[0], _ABSENT)

    return _LANES(lanes, types.int64), emit


@intrinsic
def any_finite(_: Any, lanes: Any) -> Any:
    """Say whether any lane is above minus infinity."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        above = builder.fcmp_ordered(">", values[0], _ABSENT)
        bits = builder.bitcast(above, ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(lanes), emit
