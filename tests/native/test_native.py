"""Calls, routines and copies, each held to the Python that it stands for."""

import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from tidyrl.native.calls import Call
from tidyrl.native.copies import Tape, copying
from tidyrl.native.counters import add, count_down, is_below
from tidyrl.native.generators import addresses_of, below, uniform
from tidyrl.native.routine import Routine, When, While


@njit(cache=True)
def write(out, whole, fraction, small, flag, pair):
    if whole < 0:
        raise ValueError("No negative number, such as", whole)
    out[0], out[1], out[2], out[3], out[4] = whole, fraction, small, flag, pair[0][1, 0] + pair[1]


def test_a_call_passes_every_kind_of_argument_and_sees_later_values():
    out, table = np.zeros(10)[::2], np.zeros((2, 3), np.float32)
    routine = Routine([Call(write, out, 2**40, 0.25, np.float32(1.5), True, (table.T, -3))])
    table[0, 1] = 10
    routine.run()
    assert out.tolist() == [2**40, 0.25, 1.5, 1, 7]
    with pytest.raises(ValueError, match="such as', -7"):
        Routine([Call(write, out, -7, 0.25, np.float32(1.5), True, (table.T, -3))]).run()


def test_python_gets_only_its_own_stages_and_a_false_test_skips_all_beneath_it():
    count, seen = np.zeros(1, np.int64), []
    inner = When(Call(is_below, np.array([3]), count), [lambda: seen.append(-count.item())])
    outer = When(Call(is_below, np.array([2]), count), [inner, lambda: seen.append(count.item())])
    Routine([Call(add, count, 1), outer]).repeat(5)
    assert seen == [3, -4, 4, -5, 5]


def test_a_loop_within_a_loop_runs_while_its_test_holds():
    (outer, inner), seen = np.zeros((2, 1), np.int64), []
    each = While(Call(count_down, inner), [lambda: seen.append((outer.item(), inner.item()))])
    Routine([Call(add, outer, 2), While(Call(count_down, outer), [Call(add, inner, 2), each])]).run(
        2
    )
    assert seen == [(1, 1), (1, 0), (0, 1), (0, 0)] * 2


def test_a_signal_gets_through_a_long_routine():
    def stop(*_):
        raise TimeoutError

    before = signal.signal(signal.SIGVTALRM, stop)
    routine = Routine([Call(add, np.zeros(1, np.int64), 1)])
    routine.run()
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    with pytest.raises(TimeoutError):
        routine.repeat(10**13)
    signal.signal(signal.SIGVTALRM, before)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=5), st.integers(0, 99))
def test_a_copy_takes_any_strides(shape, seed):
    rng = np.random.default_rng(seed)

    def strided():
        order, step = rng.permutation(len(shape)), rng.choice([1, 2])
        whole = rng.random([step * shape[axis] for axis in order])
        return whole[(slice(None, None, step),) * len(shape)].transpose(order.argsort())

    target, source = strided(), strided()
    Routine(copying(target, source)).run()
    assert target.tolist() == source.tolist()


def test_a_tape_keeps_the_chosen_rows_over_many_blocks():
    rng, values, rows, expected = np.random.default_rng(0), np.zeros((9, 2)), np.ones(9, bool), []
    tape = Tape({"x": values}, rows)
    append = Routine(tape.appending)
    for _ in range(2000):
        values[:], rows[:] = rng.random(values.shape), rng.random(9) < 0.6
        append.run()
        expected += values[rows].tolist()
    blocks = tape.take()
    assert len(blocks) > 2
    assert [row for block in blocks for row in block["x"].tolist()] == expected
    assert tape.take() == []


@pytest.mark.parametrize("end", [1, 7, 10**6, 3 * 2**30])
def test_compiled_code_draws_what_numpy_would(end):
    ours, theirs = np.random.default_rng(5), np.random.default_rng(5)
    drawn = [below(addresses_of(ours), end) for _ in range(99)]
    assert drawn == theirs.integers(end, size=99).tolist()
    assert uniform(addresses_of(ours)) == theirs.random()
