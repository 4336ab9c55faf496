"""Products and transpositions as LLVM IR, in tiles that fit the CPU's registers.

Each element of a product is a chain of fused multiply-adds from its first term to its last. So the
tiles, which differ from one CPU to the next, change no result.
"""

from collections.abc import Callable

from tidyrl.compiler.graph import INT
from tidyrl.compiler.kernels import Axes, Product, Transposition
from tidyrl.compiler.writer import Index, Source, Writer, vector_type

# How much of the vectors is kept in the nearest cache while all rows pass over it.
_PANEL_BYTES = 32 * 1024
# The most rows of a tile, and those of a chunk.
_MOST_ROWS, _CHUNK = 12, 240


def emit_product(product: Product, register_bytes: int, registers: int) -> Source:
    return _Multiplier(product, register_bytes, registers).source()


class _Multiplier:
    """Emits a product of matrices.

    Its loops, outermost first, are over chunks of rows, blocks of terms, panels and tiles.

    A tile's sums stay in registers, a panel's block of the vectors in the nearest cache, and a
    chunk's scalars and results in the next.
    """

    def __init__(self, product: Product, register_bytes: int, registers: int) -> None:
        self.product, self.write, self.dtype = product, Writer(), product.result.buffer.dtype
        self.lanes, self.sums = register_bytes // self.dtype.itemsize, registers * 3 // 4
        self.panel = self.lanes * self.sums // 6
        width = max(min(self.panel, product.lanes), 2 * self.lanes)
        self.blocks = -(-product.terms * width * self.dtype.itemsize // _PANEL_BYTES)
        self.length = -(-product.terms // self.blocks)
        # What the threads share out.
        is_tall, is_wide = product.rows >= 8 * _CHUNK, product.lanes >= 128
        self.shared = "chunks" if is_tall else "panels" if is_wide else "tiles"
        # In a convolution: where each term of the present block lies, from the start of its row.
        self.table = self.write.scratch(self.length) if product.term_axes else ""

    def source(self) -> Source:
        product = self.product
        if self.shared == "chunks":
            self.write.blocks(product.rows, _CHUNK, True, self.chunk)
        else:
            self.chunk(0, product.rows)
        return self.write.source(product.rows * product.terms * -(-product.lanes // self.lanes) / 2)

    def chunk(self, first: Index, rows: int) -> None:
        write, product, length = self.write, self.product, self.length

        def block(number: Index) -> None:
            start, end = write.dot([number], [length]), write.dot([number, 1], [length, length])
            if self.blocks > 1:
                end = write.call("smin.i64", "i64", ("i64", str(end)), ("i64", str(product.terms)))
            if self.table:
                write.loop(start, end, lambda k: self.note_term(k, start))

            def panel(lane: Index, width: int) -> None:
                widths = {at: min(self.lanes, width - at) for at in range(0, width, self.lanes)}

                def tile(row: Index, height: int) -> None:
                    self.tile(write.dot([first, row], [1, 1]), height, lane, widths, start, end)

                height = min(self.sums // len(widths), _MOST_ROWS)
                write.blocks(rows, height, self.shared == "tiles", tile)

            write.blocks(product.lanes, self.panel, self.shared == "panels", panel)

        write.loop(0, self.blocks, block)

    def offset(self, index: Index, axes: Axes) -> Index:
        """Where the element with this number lies, counting through the axes."""
        indices = []
        for size, _ in reversed(axes):
            indices.append(self.write(f"urem i64 {index}, {size}"))
            index = self.write(f"udiv i64 {index}, {size}")
        return self.write.dot(indices, [step for _, step in reversed(axes)])

    def entry(self, k: Index, start: Index) -> str:
        return self.write.moved(self.table, INT, self.write.dot([k, start], [1, -1]))

    def note_term(self, k: Index, start: Index) -> None:
        offset = self.offset(k, self.product.term_axes)
        self.write.lines.append(f"store i64 {offset}, ptr {self.entry(k, start)}")

    def scalars(self, row: Index, height: int, start: Index) -> Callable[[Index], list[str]]:
        """What gives the address of term k in each of a tile's rows."""
        write, place, dtype = self.write, self.product.scalars, self.dtype
        origin = write.pointer(place)
        if not self.table:

            def in_matrix(k: Index) -> list[str]:
                first = write.moved(origin, dtype, write.dot([row, k], place.strides))
                return [write.moved(first, dtype, r * place.strides[0]) for r in range(height)]

            return in_matrix
        numbers = (write.dot([row, r], [1, 1]) for r in range(height))
        windows = [
            write.moved(origin, dtype, self.offset(n, self.product.row_axes)) for n in numbers
        ]

        def in_windows(k: Index) -> list[str]:
            offset = write(f"load i64, ptr {self.entry(k, start)}")
            return [write.moved(window, dtype, offset) for window in windows]

        return in_windows

    def tile(
        self, row: Index, height: int, lane: Index, widths: dict[int, int], start: Index, end: Index
    ) -> None:
        write, dtype, vectors, result = (
            self.write,
            self.dtype,
            self.product.vectors,
            self.product.result,
        )
        cells = [(r, offset, width) for r in range(height) for offset, width in widths.items()]
        corner = write.moved(write.pointer(result), dtype, write.dot([row, lane], result.strides))
        targets = [write.moved(corner, dtype, r * result.strides[0] + at) for r, at, _ in cells]
        carried = [(vector_type(dtype, width), "zeroinitializer") for *_, width in cells]
        if start != 0:  # It carries on from the sums of the block before.
            is_first = write(f"icmp eq i64 {start}, 0")
            for index, (kind, zero) in enumerate(carried):
                so_far = write.load(targets[index], dtype, cells[index][2])
                chosen = write(f"select i1 {is_first}, {kind} {zero}, {kind} {so_far}")
                carried[index] = (kind, chosen)
        scalars_of = self.scalars(row, height, start)

        def term(k: Index, *so_far: str) -> list[str]:
            left = scalars_of(k)
            right = write.moved(
                write.pointer(vectors), dtype, write.dot([k, lane], vectors.strides)
            )
            loaded = {
                at: write.load(write.moved(right, dtype, at), dtype, w) for at, w in widths.items()
            }
            factors = {
                (r, width): write.load(left[r], dtype, width, 0)
                for r, width in dict.fromkeys((r, width) for r, _, width in cells)
            }
            return [
                write.maths("fma", dtype, width, factors[r, width], loaded[at], total)
                for (r, at, width), total in zip(cells, so_far, strict=True)
            ]

        totals = write.loop(start, end, term, carried)
        for total, target, (*_, width) in zip(totals, targets, cells, strict=True):
            write.store(total, target, dtype, width)


def emit_transposition(kernel: Transposition, register_bytes: int) -> Source:
    write, (source,), (target,) = Writer(), kernel.reads, kernel.writes
    dtype = source.buffer.dtype
    side = register_bytes // dtype.itemsize
    kind, half = vector_type(dtype, side), side // 2
    low = [index // 2 + side * (index % 2) for index in range(side)]
    high = [lane + half for lane in low]

    def square(row: Index, height: int, column: Index, width: int) -> None:
        """Transpose a square, by interleaving the first half of its rows with the second,
        log2(side) times.
        """
        corner = write.moved(write.pointer(source), dtype, write.dot([row, column], source.strides))
        rows = ["poison"] * side
        for index in range(height):
            loaded = write.load(write.moved(corner, dtype, index * source.strides[0]), dtype, width)
            filled = [min(lane, width) for lane in range(side)]
            rows[index] = write.shuffle(vector_type(dtype, width), loaded, "poison", filled)
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [write.shuffle(kind, *pair, lanes) for pair in pairs for lanes in (low, high)]
        corner = write.moved(write.pointer(target), dtype, write.dot([row, column], target.strides))
        for index in range(width):
            turned = write.shuffle(kind, rows[index], "poison", range(height))
            write.store(
                turned, write.moved(corner, dtype, index * target.strides[1]), dtype, height
            )

    def strip(column: Index, width: int) -> None:
        write.blocks(
            kernel.rows, side, False, lambda row, height: square(row, height, column, width)
        )

    def shared_strip(row: Index, height: int) -> None:
        write.blocks(kernel.columns, side, False, lambda *columns: square(row, height, *columns))

    if kernel.columns >= 128:  # Each thread turns the samples that it has computed.
        write.blocks(kernel.columns, side, True, strip)
    else:
        write.blocks(kernel.rows, side, True, shared_strip)
    return write.source(kernel.rows * kernel.columns / 2)
