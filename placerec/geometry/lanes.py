"""Eight float32 values as one value in numba kernels, for short loops that the compiler does not vectorise itself.

Lanes take + - * / with each other and with numbers. LLVM maps them to the vectors of any processor.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.cpython.unsafe import tuple as tuples
from numba.extending import models, overload, register_model

LANES = 8
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)

Lanes = Any  # in the annotations of kernels
intrinsic: Any = extending.intrinsic  # Its own annotation would make callers pass the typing context.
tuple_setitem: Any = tuples.tuple_setitem  # gives a copy of a tuple with one item replaced


class _LanesType(types.Type):
    pass


_TYPE = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _FLOATS.as_pointer())


def _is_flat(array: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C")


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """The values of a contiguous float32 array from a flat index on. Nothing checks that they lie within it."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return (_TYPE(array, types.intp), build) if _is_flat(array) else None


@intrinsic
def store(_: Any, array: Any, start: Any, values: Any) -> Any:
    """The reverse of `load`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return (types.none(array, types.intp, _TYPE), build) if _is_flat(array) else None


@intrinsic
def load_columns(_: Any, array: Any, start: Any, pitch: Any) -> Any:
    """A tuple of the columns of the LANES×LANES square whose rows begin `pitch` values apart."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = _address(context, builder, signature, arguments)
        starts = (builder.mul(arguments[2], arguments[2].type(row)) for row in range(LANES))
        values = builder.bitcast(first, ir.FloatType().as_pointer())
        addresses = (builder.bitcast(builder.gep(values, [each]), first.type) for each in starts)
        rows = [builder.load(each, align=4) for each in addresses]
        for bit in (1, 2, 4):  # Each round swaps one bit of a value's row with the same bit of its column.
            low = [lane + (LANES - bit) * bool(lane & bit) for lane in range(LANES)]
            picks = _INTEGERS(low), _INTEGERS([each + bit for each in low])
            rows = [builder.shuffle_vector(rows[i & ~bit], rows[i | bit], picks[bool(i & bit)]) for i in range(LANES)]
        return context.make_tuple(builder, signature.return_type, rows)

    return (types.UniTuple(_TYPE, LANES)(array, types.intp, types.intp), build) if _is_flat(array) else None


def _spread(builder: Any, value: Any) -> Any:
    """A number in every lane. Lanes stay as they are."""
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _elementwise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    def typed(_: Any, a: Any, b: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit(builder, *(_spread(builder, each) for each in arguments))

        return _TYPE(*(each if each == _TYPE else types.float32 for each in (a, b))), build

    return intrinsic(typed)


def _add_operator(symbol: Callable[..., Any], instruction: str) -> None:
    apply = _elementwise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _TYPE in (a, b) else None)


_add_operator(operator.add, "fadd")
_add_operator(operator.sub, "fsub")
_add_operator(operator.mul, "fmul")
_add_operator(operator.truediv, "fdiv")
minimum = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """A number in every lane."""
    return _TYPE(types.float32), lambda context, builder, signature, arguments: _spread(builder, arguments[0])


def _reduction(name: str, *start: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [each.type for each in (*start, *arguments)])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.{name}.v{LANES}f32")
        return builder.call(function, [*start, *arguments], fastmath=["fast"])

    return intrinsic(lambda _, values: (types.float32(_TYPE), build))


# These give one number for lanes that are all finite.
largest, total = _reduction("fmax"), _reduction("fadd", ir.FloatType()(0))


@intrinsic
def tagged(_: Any, values: Any, tag: Any, mask: Any) -> Any:
    """The values with the bits of `mask` replaced by the integer `tag`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kept = builder.and_(builder.bitcast(arguments[0], _INTEGERS), _spread(builder, builder.not_(arguments[2])))
        return builder.bitcast(builder.or_(kept, _spread(builder, arguments[1])), _FLOATS)

    return _TYPE(_TYPE, types.int32, types.int32), build
