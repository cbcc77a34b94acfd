"""The innermost loop of a product, in LLVM's vector instructions, since numba does not find them by itself.

A word is 32 bits, and holds four bytes or two int16. A chunk is a run of a row's words that share one scale.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

ROWS, COLUMNS = 6, 16  # A tile's sums fill 12 of the 16 vector registers.
HEADER = 2  # Before a chunk's weights come their scales, and the values at which the sums start.

_LANES = 8
_INDEX = ir.IntType(64)
_BYTES, _SHORTS, _WORDS = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (8, 16, 32))
_FLOATS = ir.VectorType(ir.FloatType(), _LANES)


@intrinsic
def multiply_tile(_: Any, arrays: Any, at: Any, height: Any, bits: Any, floor: Any) -> Any:
    """Write `height` (1 or `ROWS`) × `COLUMNS` results of at least `floor`, from the (row, panel) `at`.

    `arrays` holds the rows×chunks×steps words, their rows×chunks scales, the panels×chunks×(`HEADER` + steps)×`COLUMNS`
    weights, the bias and the output. No bounds are checked.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> None:
        tile = _Tile(context, builder, signature.args[0], *(cgutils.unpack_tuple(builder, each) for each in values[:2]))
        for each_height, each_bits in ((ROWS, 8), (ROWS, 16), (1, 8), (1, 16)):
            same_height = builder.icmp_signed("==", values[2], _INDEX(each_height))
            with builder.if_then(builder.and_(same_height, builder.icmp_signed("==", values[3], _INDEX(each_bits)))):
                tile.emit(each_height, each_bits, values[4])

    return types.void(arrays, types.UniTuple(types.int64, 2), types.int64, types.int64, types.float32), generate


class _Tile:
    def __init__(self, context: Any, builder: ir.IRBuilder, kinds: Any, arrays: Any, at: Any) -> None:
        self.context, self.builder, (self.row, self.panel) = context, builder, at
        self.words, self.scales, self.panels, self.bias, self.out = (
            (kind, context.make_array(kind)(context, builder, array)) for kind, array in zip(kinds, arrays, strict=True)
        )

    def emit(self, height: int, bits: int, floor: ir.Value) -> None:
        builder, halves = self.builder, range(0, COLUMNS, _LANES)
        _, chunks, steps = cgutils.unpack_tuple(builder, self.words[1].shape)
        rows = [builder.add(self.row, _INDEX(i)) for i in range(height)]
        columns = {j: builder.add(builder.mul(self.panel, _INDEX(COLUMNS)), _INDEX(j)) for j in halves}
        cells = [(i, j) for i in range(height) for j in halves]
        operand, narrow = (_BYTES, _SHORTS) if bits == 8 else (_SHORTS, _WORDS)

        totals = {(i, j): self._variable(self._load(_FLOATS, self.bias, columns[j])) for i, j in cells}
        with cgutils.for_range(builder, chunks) as chunk:
            weights = self.panels, self.panel, chunk.index
            sums = {(i, j): self._variable(self._load(narrow, *weights, _INDEX(1), _INDEX(j))) for i, j in cells}
            with cgutils.for_range(builder, steps) as step:
                line = builder.add(step.index, _INDEX(HEADER))
                right = {j: self._load(operand, *weights, line, _INDEX(j)) for j in halves}
                words = [self._load(_WORDS.element, self.words, row, chunk.index, step.index) for row in rows]
                left = [self._broadcast(operand, word) for word in words]
                for i, j in cells:
                    builder.store(builder.add(builder.load(sums[i, j]), self._pair_sums(left[i], right[j])), sums[i, j])
            for i, j in cells:
                wide = builder.load(sums[i, j])
                if bits == 8:
                    wide = self._pair_sums(wide, _SHORTS([1] * _SHORTS.count))
                value = builder.fmul(builder.sitofp(wide, _FLOATS), self._load(_FLOATS, *weights, _INDEX(0), _INDEX(j)))
                scale = self._broadcast(_FLOATS, self._load(_FLOATS.element, self.scales, rows[i], chunk.index))
                total = self._call("llvm.fmuladd.v8f32", _FLOATS, value, scale, builder.load(totals[i, j]))
                builder.store(total, totals[i, j])
        for i, j in cells:
            target = builder.bitcast(self._pointer(self.out, rows[i], columns[j]), _FLOATS.as_pointer())
            total, least = builder.load(totals[i, j]), self._broadcast(_FLOATS, floor)
            builder.store(builder.select(builder.fcmp_ordered(">", least, total), least, total), target, align=4)

    def _pair_sums(self, left: ir.Value, right: ir.Value) -> ir.Value:
        """Products, added in neighbouring pairs at twice the width. Bytes on the left are unsigned."""
        name, kind = ("ub.sw", _SHORTS) if left.type == _BYTES else ("wd", _WORDS)
        return self._call(f"llvm.x86.avx2.pmadd.{name}", kind, left, right)

    def _call(self, name: str, kind: ir.Type, *arguments: ir.Value) -> ir.Value:
        signature = ir.FunctionType(kind, [each.type for each in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), arguments)

    def _variable(self, value: ir.Value) -> ir.Value:
        return cgutils.alloca_once_value(self.builder, value)

    def _pointer(self, array: Any, *indices: ir.Value) -> ir.Value:
        return cgutils.get_item_pointer(self.context, self.builder, array[0], array[1], indices)

    def _load(self, kind: ir.Type, array: Any, *indices: ir.Value) -> ir.Value:
        return self.builder.load(self.builder.bitcast(self._pointer(array, *indices), kind.as_pointer()), align=4)

    def _broadcast(self, kind: ir.Type, word: ir.Value) -> ir.Value:
        zeros = ir.VectorType(word.type, _LANES)(None)
        first = self.builder.insert_element(zeros, word, _INDEX(0))
        return self.builder.bitcast(self.builder.shuffle_vector(first, zeros, _WORDS(None)), kind)
