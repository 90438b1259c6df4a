"""Small vectors of `LANES` numbers, which kernels compute with in the CPU's SIMD registers.

The compiler vectorises a plain loop only through memory, and handles the end of each line one number at a
time. These vectors have neither cost. Each function's body says in NumPy what it does; compiled, it becomes
the LLVM instructions below it, on any CPU. The operators + - * | == != <= work lane by lane, and a number
on their right is first converted to the vector's type.

Nothing checks bounds: an array needs room for `LANES` numbers from each index that is used. After a change
to this file, delete the kernels' cache.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable
from numba.np.numpy_support import as_dtype

LANES = 32

_INDEX = ir.IntType(32)


def load(array: np.ndarray, start: Any) -> np.ndarray:
    """Read a vector from a contiguous array. `start` counts through the flattened array."""
    return array.reshape(-1)[start : start + LANES].copy()


def store(array: np.ndarray, start: Any, vector: np.ndarray) -> None:
    """Write a vector of the array's type to a contiguous array."""
    array.reshape(-1)[start : start + LANES] = vector


def filled(value: Any) -> np.ndarray:
    """Make a vector with `value` in each lane."""
    return np.full(LANES, value)


def converted(vector: np.ndarray, example: Any) -> np.ndarray:
    """Convert to the type of the number `example`: from float to float, or to a wider unsigned integer."""
    return vector.astype(type(example))


def where(condition: np.ndarray, chosen: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """Choose between two vectors of one type, lane by lane."""
    return np.where(condition, chosen, otherwise)


def multiply_add(first: np.ndarray, second: np.ndarray, added: np.ndarray) -> np.ndarray:
    """Multiply and add vectors of floats, in one instruction with one rounding if the CPU has it."""
    return np.asarray(first * second + added)


def any_of(condition: np.ndarray) -> bool:
    """Tell whether a comparison holds in any lane."""
    return bool(condition.any())


def running_maximum(vector: np.ndarray) -> np.ndarray:
    """Give each lane the largest of the unsigned integers up to it."""
    return np.maximum.accumulate(vector)


class _Vector(types.Type):
    """numba's type of a vector."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


def _compiled_as(function: Any, result_type: Any, *argument_types: Any) -> Any:
    """Make a decorator that registers the code generator for `function`.

    Args:
        function: What kernels call.
        result_type: Gives the result's type from the arguments' types, or None if they do not fit.
        argument_types: The classes of the arguments' types.
    """
    type_callable(function)(lambda context: result_type)
    return lower_builtin(function, *argument_types)


def _address(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> tuple[Any, int]:
    """Return a pointer to the vector at `start`, and its alignment in bytes."""
    data = context.make_array(array_type)(context, builder, array).data
    vector = context.get_value_type(_Vector(array_type.dtype))
    return builder.bitcast(builder.gep(data, [start]), vector.as_pointer()), as_dtype(
        array_type.dtype
    ).itemsize


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, LANES), lanes))


def _in_each_lane(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), None)
    return _shuffled(builder, builder.insert_element(empty, value, _INDEX(0)), [0] * LANES)


@_compiled_as(load, lambda array, start: _Vector(array.dtype), types.Array, types.Integer)
def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer, alignment = _address(context, builder, signature.args[0], *arguments)
    return builder.load(pointer, align=alignment)


@_compiled_as(store, lambda array, start, vector: types.none, types.Array, types.Integer, _Vector)
def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array, start, vector = arguments
    pointer, alignment = _address(context, builder, signature.args[0], array, start)
    builder.store(vector, pointer, align=alignment)
    return context.get_dummy_value()


@_compiled_as(filled, lambda value: _Vector(value), types.Number)
def _filled(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _in_each_lane(builder, arguments[0])


@_compiled_as(converted, lambda vector, example: _Vector(example), _Vector, types.Number)
def _converted(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    source, target = signature.args[0].dtype, signature.args[1]
    if source == target:
        return arguments[0]
    convert = builder.zext
    if isinstance(target, types.Float):
        convert = builder.fpext if target.bitwidth > source.bitwidth else builder.fptrunc
    return convert(arguments[0], context.get_value_type(signature.return_type))


@_compiled_as(where, lambda condition, chosen, otherwise: chosen, _Vector, _Vector, _Vector)
def _where(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.select(*arguments)


@_compiled_as(multiply_add, lambda first, second, added: first, _Vector, _Vector, _Vector)
def _multiply_add(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector, name = arguments[0].type, f"llvm.fmuladd.v{LANES}f{signature.return_type.dtype.bitwidth}"
    function = builder.module.declare_intrinsic(name, fnty=ir.FunctionType(vector, [vector] * 3))
    return builder.call(function, arguments)


@_compiled_as(any_of, lambda condition: types.boolean, _Vector)
def _any_of(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    bits = builder.bitcast(arguments[0], ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


@_compiled_as(running_maximum, lambda vector: vector, _Vector)
def _running_maximum(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector, distance = arguments[0], 1
    while distance < LANES:
        earlier = _shuffled(builder, vector, [max(lane - distance, 0) for lane in range(LANES)])
        vector = builder.select(builder.icmp_unsigned(">", earlier, vector), earlier, vector)
        distance *= 2
    return vector


def _add_operator(function: Any, instruction: str) -> None:
    """Define an operator by LLVM's name for its integer instruction, or by its sign if it compares."""
    compares = not instruction.isidentifier()

    def result_type(left: Any, right: Any) -> Any:
        if isinstance(left, _Vector) and (left == right or isinstance(right, types.Number)):
            return _Vector(types.boolean) if compares else left
        return None

    @_compiled_as(function, result_type, _Vector, types.Any)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (left, right), dtype = arguments, signature.args[0].dtype
        if not isinstance(signature.args[1], _Vector):
            right = _in_each_lane(builder, context.cast(builder, right, signature.args[1], dtype))
        is_float = isinstance(dtype, types.Float)
        if compares:
            return (builder.fcmp_ordered if is_float else builder.icmp_unsigned)(instruction, left, right)
        return getattr(builder, "f" * is_float + instruction)(left, right)


_add_operator(operator.add, "add")
_add_operator(operator.iadd, "add")
_add_operator(operator.sub, "sub")
_add_operator(operator.mul, "mul")
_add_operator(operator.or_, "or_")
_add_operator(operator.eq, "==")
_add_operator(operator.ne, "!=")
_add_operator(operator.le, "<=")
