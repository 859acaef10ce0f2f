"""16-element SIMD vectors, for compiled loops whose values must stay in vector registers.

numba vectorises only innermost loops, through memory. These are LLVM's portable vectors: one
register with AVX-512, two with AVX2 and four with NEON. No intrinsic here checks array bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

SIMD_WIDTH = 16
type SimdVector = Any
type _Lowering = Callable[..., tuple[Any, Callable[..., Any]]]
_INT32, _FLOAT32 = ir.IntType(32), ir.FloatType()


class _SimdVectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"SimdVector({dtype})")


class _SimdVectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector_type: _SimdVectorType) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, SIMD_WIDTH))


extending.register_model(_SimdVectorType)(_SimdVectorModel)


def _make_intrinsic(lowering: _Lowering) -> Callable[..., Any]:
    """Wrap `lowering`, which maps argument types to (signature, code generator), for numba."""
    function: Callable[..., Any] = extending.intrinsic(lowering)
    return function


def _emit_vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return a pointer to the vector at `array[index]`, given as the first two `arguments`."""
    array_type, index_types = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    index = [
        context.cast(builder, value, index_type, types.intp)
        for value, index_type in zip(
            cgutils.unpack_tuple(builder, arguments[1]), index_types, strict=True
        )
    ]
    element_pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(
        element_pointer, context.get_value_type(_SimdVectorType(array_type.dtype)).as_pointer()
    )


def _emit_llvm_call(builder: Any, name: str, *operands: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name` on float32 vectors."""
    function_type = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(
        builder.module, function_type, f"llvm.{name}.v{SIMD_WIDTH}f32"
    )
    return builder.call(function, operands, fastmath=("nnan", "nsz"))


@_make_intrinsic
def load_vector(_: Any, array: Any, index: Any) -> Any:
    """Load the vector at `array[index]`. `array` is C-contiguous and `index` is a tuple."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_vector_pointer(context, builder, signature, arguments), align=1)

    return (_SimdVectorType(array.dtype)(array, index), emit_code) if array.layout == "C" else None


@_make_intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector` at `array[index]`. `array` is C-contiguous and `index` is a tuple."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(
            arguments[2], _emit_vector_pointer(context, builder, signature, arguments), align=1
        )

    is_supported = array.layout == "C" and array.dtype == vector.dtype
    return (types.void(array, index, vector), emit_code) if is_supported else None


@_make_intrinsic
def broadcast_scalar(_: Any, scalar: Any) -> Any:
    """Return a vector whose elements all equal `scalar`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zeros = ir.Constant(context.get_value_type(signature.return_type), None)
        seed_vector = builder.insert_element(zeros, arguments[0], _INT32(0))
        return builder.shuffle_vector(seed_vector, zeros, ir.VectorType(_INT32, SIMD_WIDTH)(None))

    return _SimdVectorType(scalar)(scalar), emit_code


@_make_intrinsic
def compare_ge(_: Any, vector: Any, thresholds: Any) -> Any:
    """Return a bit mask in which bit i is set if `vector[i] >= thresholds[i]`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">=", *arguments), ir.IntType(SIMD_WIDTH))
        return builder.zext(bits, ir.IntType(64))

    return types.uint64(vector, vector), emit_code


@_make_intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.uint64(types.uint64), lambda context, builder, _, values: builder.ctpop(*values)


@_make_intrinsic
def compute_max(_: Any, left: Any, right: Any) -> Any:
    return left(left, left), lambda _, builder, __, values: _emit_llvm_call(
        builder, "maxnum", *values
    )


@_make_intrinsic
def compute_min(_: Any, left: Any, right: Any) -> Any:
    return left(left, left), lambda _, builder, __, values: _emit_llvm_call(
        builder, "minnum", *values
    )


@_make_intrinsic
def round_vector(_: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, values: _emit_llvm_call(builder, "rint", *values)


def _make_reduction(name: str, *initial_values: Any) -> Callable[..., Any]:
    """Return an intrinsic for `llvm.vector.reduce.<name>` on a float32 vector."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(
            _FLOAT32, [value.type for value in (*initial_values, *arguments)]
        )
        full_name = f"llvm.vector.reduce.{name}.v{SIMD_WIDTH}f32"
        function = cgutils.get_or_insert_function(builder.module, function_type, full_name)
        return builder.call(
            function, [*initial_values, *arguments], fastmath=("reassoc", "nnan", "nsz")
        )

    return _make_intrinsic(lambda _, vector: (types.float32(vector), emit_code))


reduce_sum, reduce_max = _make_reduction("fadd", _FLOAT32(0)), _make_reduction("fmax")


@_make_intrinsic
def select_if_ge(_: Any, vector: Any, thresholds: Any, if_true: Any, if_false: Any) -> Any:
    """Return, elementwise, `if_true` where `vector >= thresholds` and `if_false` elsewhere."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">=", *arguments[:2]), *arguments[2:])

    return if_true(vector, vector, if_true, if_true), emit_code


@_make_intrinsic
def compute_integer_exp2(_: Any, exponents: Any) -> Any:
    """Return 2**`exponents` for a float32 vector of integer values from -126 to 127."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int_type, float_type = ir.VectorType(_INT32, SIMD_WIDTH), arguments[0].type
        # The sum has the biased exponent in its lowest bits.
        biased = builder.fadd(arguments[0], float_type([2.0**23 + 127] * SIMD_WIDTH), flags=["nsz"])
        bits = builder.shl(builder.bitcast(biased, int_type), int_type([23] * SIMD_WIDTH))
        return builder.bitcast(bits, float_type)

    return exponents(exponents), emit_code


def _register_operator(operation: Callable[[Any, Any], Any], opcode: str) -> None:
    """Overload `operation` for SIMD vectors with the LLVM instruction `opcode` or `f<opcode>`."""

    def lower_operation(_: Any, left: Any, right: Any) -> Any:
        def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            if isinstance(left.dtype, types.Integer):
                return getattr(builder, opcode)(*arguments)
            return getattr(builder, f"f{opcode}")(*arguments, flags=["contract"])

        return left(left, left), emit_code

    intrinsic = _make_intrinsic(lower_operation)

    def resolve_overload(left: Any, right: Any) -> Any:
        if isinstance(left, _SimdVectorType) and left == right:
            return lambda left, right: intrinsic(left, right)
        return None

    extending.overload(operation, strict=False)(resolve_overload)


_register_operator(operator.add, "add")
_register_operator(operator.sub, "sub")
_register_operator(operator.mul, "mul")
