"""Products and transpositions as LLVM IR, in tiles that fit the CPU's registers.

Each element of a product is a chain of fused multiply-adds from its first term to its last. So the
tiles, which differ from one CPU to the next, change no result.
"""

from tidyrl.compiler.kernels import Product, Transposition
from tidyrl.compiler.writer import Index, Source, Writer, vector_type

# How much of the vectors is kept in the nearest cache while all rows pass over it.
_PANEL_BYTES = 32 * 1024
_MOST_ROWS = 12


def emit_product(product: Product, register_bytes: int, registers: int) -> Source:
    write, (scalars, vectors), result = Writer(), product.reads, product.result
    dtype = result.buffer.dtype
    lanes, sums = register_bytes // dtype.itemsize, registers * 3 // 4
    widest = lanes * sums // 6
    shares_lanes = product.lanes >= 128

    def panel(lane: Index, width: int) -> None:
        widths = {start: min(lanes, width - start) for start in range(0, width, lanes)}
        blocks = -(-product.terms * width * dtype.itemsize // _PANEL_BYTES)
        length = -(-product.terms // blocks)

        def block(number: Index) -> None:
            start, end = write.dot([number], [length]), write.dot([number, 1], [length, length])
            if blocks > 1:
                end = write.call("smin.i64", "i64", ("i64", str(end)), ("i64", str(product.terms)))
            height = min(sums // len(widths), _MOST_ROWS)
            write.blocks(
                product.rows,
                height,
                not shares_lanes,
                lambda row, height: tile(row, height, lane, widths, start, end),
            )

        write.loop(0, blocks, block)

    def tile(
        row: Index, height: int, lane: Index, widths: dict[int, int], start: Index, end: Index
    ) -> None:
        cells = [(r, offset, width) for r in range(height) for offset, width in widths.items()]
        corner = write.moved(write.pointer(result), dtype, write.dot([row, lane], result.strides))
        targets = [write.moved(corner, dtype, r * result.strides[0] + at) for r, at, _ in cells]
        carried = [(vector_type(dtype, width), "zeroinitializer") for *_, width in cells]
        if start != 0:  # It carries on from the sums of the block before.
            is_first = write(f"icmp eq i64 {start}, 0")
            for index, (kind, zero) in enumerate(carried):
                so_far = write.load(targets[index], dtype, cells[index][2])
                carried[index] = (
                    kind,
                    write(f"select i1 {is_first}, {kind} {zero}, {kind} {so_far}"),
                )

        def term(k: Index, *so_far: str) -> list[str]:
            left = write.moved(write.pointer(scalars), dtype, write.dot([row, k], scalars.strides))
            right = write.moved(
                write.pointer(vectors), dtype, write.dot([k, lane], vectors.strides)
            )
            loaded = {
                at: write.load(write.moved(right, dtype, at), dtype, w) for at, w in widths.items()
            }
            factors = {
                (r, width): write.load(
                    write.moved(left, dtype, r * scalars.strides[0]), dtype, width, 0
                )
                for r, width in dict.fromkeys((r, width) for r, _, width in cells)
            }
            return [
                write.maths("fma", dtype, width, factors[r, width], loaded[at], total)
                for (r, at, width), total in zip(cells, so_far, strict=True)
            ]

        totals = write.loop(start, end, term, carried)
        for total, target, (*_, width) in zip(totals, targets, cells, strict=True):
            write.store(total, target, dtype, width)

    write.blocks(product.lanes, widest, shares_lanes, panel)
    return write.source(product.rows * product.terms * -(-product.lanes // lanes) / 2)


def emit_transposition(kernel: Transposition, register_bytes: int) -> Source:
    write, (source,), (target,) = Writer(), kernel.reads, kernel.writes
    dtype = source.buffer.dtype
    side = register_bytes // dtype.itemsize
    kind, half = vector_type(dtype, side), side // 2
    low = [index // 2 + side * (index % 2) for index in range(side)]
    high = [lane + half for lane in low]

    def square(row: Index, height: int, column: Index, width: int) -> None:
        """Interleaving the first half of the rows with the second, log2(side) times, turns it."""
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
