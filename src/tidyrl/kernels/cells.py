"""The GRU and the LSTM over sequences, forward and backward. models/memory.py is their twin.

A cell is two layers, from its input and from its hidden state. Arrays are [T * N, ...]: T steps of
N sequences. `first` [T, N] marks the steps that begin an episode.
"""

from typing import NamedTuple

import numpy as np

from tidyrl.core.step import Array
from tidyrl.kernels.layers import ONE, add_gradient, input_error, linear, transposed, weight_of
from tidyrl.kernels.maths import sigmoid, tanh
from tidyrl.kernels.product import empty, multiply
from tidyrl.support.compiled import compiled


class Unrolled(NamedTuple):
    outputs: Array
    hidden: Array  # before each step
    # What the backward pass needs, `width` columns for each. A GRU's are the reset and the update
    # gate, the candidate, and what it recalled. An LSTM's are the input, forget and output gates,
    # the candidate, the cell before the step, and the cell's tanh after it.
    gates: Array


@compiled
def memory_size(cell: Array) -> int:
    """An LSTM's memory is h, then c. A cell of no layers has none."""
    return cell[1].inputs * (2 if _is_lstm(cell) else 1) if len(cell) else 0


@compiled
def _is_lstm(cell: Array) -> bool:
    return cell[1].outputs == 4 * cell[1].inputs


@compiled
def unroll(
    weights: Array, cell: Array, inputs: Array, first: Array, memory: Array, start: int
) -> Unrolled:
    """It advances `memory` [N, ...] from the column `start` on, and forgets wherever `first`."""
    count, width, size, lstm = len(memory), cell[1].inputs, memory_size(cell), _is_lstm(cell)
    drive = linear(weights, cell[0], inputs)
    outputs, hidden = empty(len(inputs), width), empty(len(inputs), width)
    gates = empty(len(inputs), (6 if lstm else 4) * width)
    for now in range(0, len(inputs), count):
        for row in range(count):
            own = memory[row, start : start + size]
            if first[now // count, row]:
                own.fill(0)
            for i in range(width):
                hidden[now + row, i] = own[i]
        recalled = linear(weights, cell[1], hidden[now : now + count])
        for row in range(count):
            own, at = memory[row, start : start + size], now + row
            if lstm:
                _lstm(drive[at], recalled[row], gates[at], own[width:], outputs[at])
            else:
                _gru(drive[at], recalled[row], gates[at], hidden[at], outputs[at])
            for i in range(width):
                own[i] = outputs[at, i]
    return Unrolled(outputs, hidden, gates)


@compiled
def unroll_backward(
    weights: Array,
    gradient: Array,
    cell: Array,
    inputs: Array,
    first: Array,
    unrolled: Unrolled,
    error: Array,
) -> Array:
    """From the error of the outputs, which is overwritten, to that of the inputs."""
    count, width, lstm = first.shape[1], cell[1].inputs, _is_lstm(cell)
    back = transposed(weight_of(weights, cell[1]))
    drive_error = empty(len(error), cell[1].outputs)
    recalled_error = drive_error if lstm else empty(len(error), cell[1].outputs)
    # The errors of the hidden state and of an LSTM's cell, as the next step met them.
    later, cell_error = np.zeros((count, width), np.float32), np.zeros((count, width), np.float32)
    for now in range(len(error) - count, -1, -count):
        for row in range(count):
            at = now + row
            if at + count < len(error) and first[now // count + 1, row]:
                later[row].fill(0)
                cell_error[row].fill(0)
            for i in range(width):
                error[at, i] += later[row, i]
            if lstm:
                _lstm_backward(unrolled.gates[at], error[at], cell_error[row], drive_error[at])
                later[row].fill(0)
            else:
                errors = (error[at], later[row], drive_error[at], recalled_error[at])
                _gru_backward(unrolled.gates[at], unrolled.hidden[at], *errors)
        multiply(later, recalled_error[now : now + count], back, later)
    add_gradient(gradient, cell[0], inputs, drive_error)
    add_gradient(gradient, cell[1], unrolled.hidden, recalled_error)
    return input_error(weights, cell[0], drive_error)


@compiled
def _four(values: Array, width: int) -> tuple[Array, Array, Array, Array]:
    return values[:width], values[width:], values[2 * width :], values[3 * width :]


@compiled
def _gru(drive: Array, recalled: Array, gates: Array, hidden: Array, output: Array) -> None:
    """n = tanh(drive + r * recalled)        h' = n + z (h - n)"""
    width = len(hidden)
    reset, update, candidate, kept = _four(gates, width)
    for i in range(2 * width):
        gates[i] = sigmoid(drive[i] + recalled[i])
    drive, recalled = drive[2 * width :], recalled[2 * width :]
    for i in range(width):
        kept[i], candidate[i] = recalled[i], tanh(drive[i] + reset[i] * recalled[i])
        output[i] = candidate[i] + update[i] * (hidden[i] - candidate[i])


@compiled
def _gru_backward(
    gates: Array, hidden: Array, error: Array, earlier: Array, of_drive: Array, of_recalled: Array
) -> None:
    """`earlier` gets the part of the old hidden state's error that passes by the gates."""
    width = len(hidden)
    reset, update, candidate, recalled = _four(gates, width)
    of_reset, of_update, of_candidate, _ = _four(of_drive, width)
    for i in range(width):
        of_candidate[i] = error[i] * (ONE - update[i]) * (ONE - candidate[i] * candidate[i])
    for i in range(width):
        of_update[i] = error[i] * (hidden[i] - candidate[i]) * update[i] * (ONE - update[i])
    for i in range(width):
        of_reset[i] = of_candidate[i] * recalled[i] * reset[i] * (ONE - reset[i])
    for i in range(2 * width):
        of_recalled[i] = of_drive[i]
    of_recalled = of_recalled[2 * width :]
    for i in range(width):
        of_recalled[i], earlier[i] = of_candidate[i] * reset[i], error[i] * update[i]


@compiled
def _lstm(drive: Array, recalled: Array, gates: Array, cell: Array, output: Array) -> None:
    """c' = f c + i g        h' = o tanh(c')"""
    width = len(cell)
    admit, keep, show, candidate = _four(gates, width)
    before, squashed = gates[4 * width :], gates[5 * width :]
    for i in range(3 * width):
        gates[i] = sigmoid(drive[i] + recalled[i])
    drive, recalled = drive[3 * width :], recalled[3 * width :]
    for i in range(width):
        candidate[i] = tanh(drive[i] + recalled[i])
    for i in range(width):
        before[i], cell[i] = cell[i], keep[i] * cell[i] + admit[i] * candidate[i]
    for i in range(width):
        squashed[i] = tanh(cell[i])
        output[i] = show[i] * squashed[i]


@compiled
def _lstm_backward(gates: Array, error: Array, of_cell: Array, of_drive: Array) -> None:
    """`of_cell` goes from the error of the cell after the step to that of the cell before."""
    width = len(error)
    admit, keep, show, candidate = _four(gates, width)
    before, squashed = gates[4 * width :], gates[5 * width :]
    of_admit, of_keep, of_show, of_candidate = _four(of_drive, width)
    for i in range(width):
        of_cell[i] += error[i] * show[i] * (ONE - squashed[i] * squashed[i])
        of_show[i] = error[i] * squashed[i]
    for i in range(width):
        of_admit[i] = of_cell[i] * candidate[i]
        of_candidate[i] = of_cell[i] * admit[i] * (ONE - candidate[i] * candidate[i])
    for i in range(width):
        of_keep[i], of_cell[i] = of_cell[i] * before[i], of_cell[i] * keep[i]
    for i in range(3 * width):
        of_drive[i] *= gates[i] * (ONE - gates[i])
