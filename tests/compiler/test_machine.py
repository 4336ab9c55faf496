"""Threads, the cache, and first weights."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from against_torch import with_gradients
from scipy import stats
from torch import nn

from tidyrl.compiler.eager import first_weights
from tidyrl.compiler.function import Compiler
from tidyrl.support.cores import thread_setting


@pytest.mark.parametrize("rows", [8, 300])
def test_any_number_of_threads_gives_the_same_bytes(rows, monkeypatch):
    monkeypatch.setattr("tidyrl.compiler.threads._WAKING_SECONDS", 5)
    torch.manual_seed(0)
    layers = [nn.Linear(200, 333), nn.LayerNorm(333), nn.GELU(), nn.Linear(333, 200)]
    both = with_gradients(network := nn.Sequential(*layers * 3), list(network.parameters()))
    x, results = torch.randn(rows, 200).numpy(), set()
    for threads in (1, 2, 3):
        with thread_setting(threads):
            function = Compiler().function(both)
            for _ in range(6):
                outputs, gradients = function(x)
                results.add(b"".join(each.tobytes() for each in (*outputs, *gradients)))
        has_worked = function.compiler.threads._progress[1:3, 0] > 0
        assert has_worked.tolist() == [threads > 1, threads > 2]
    assert len(results) == 1


SCRIPT = """
import numpy as np, torch
from tidyrl.compiler.function import Compiler
print(Compiler().function(lambda x: (x @ x.T).tanh())(np.eye(20, dtype="f4") / 3).tobytes().hex())
"""


@pytest.mark.slow
def test_numbas_variables_choose_the_cpu_and_the_cache_whose_damage_does_no_harm(tmp_path):
    def run(**variables):
        own = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), **variables}
        printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=own)
        return printed, {path: path.read_bytes() for path in tmp_path.glob("*/*.o")}

    result, files = run()
    for number, (path, code) in enumerate(files.items()):
        path.write_bytes(code[:200] if number % 2 else code[:99] + bytes(99) + code[198:])
    assert run() == (result, files)
    plain, more = run(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert (plain, len(more)) == (result, 2 * len(files))
    assert any(b"fmaf" in code for code in more.values()) or os.uname().machine != "x86_64"


INITIALISERS = {
    "linear": lambda: nn.Linear(90, 70).weight,
    "embedding": lambda: nn.Embedding(90, 70).weight,
    "lstm": lambda: nn.LSTM(40, 40).weight_hh_l0,
    "xavier": lambda: nn.init.xavier_uniform_(torch.empty(70, 90), 2),
    "kaiming": lambda: nn.init.kaiming_normal_(torch.empty(70, 90)),
    "truncated": lambda: nn.init.trunc_normal_(torch.empty(70, 90), 0.5, 2, -1, 4),
    "orthogonal": lambda: nn.init.orthogonal_(torch.empty(70, 90), 3),
    "computed": lambda: (0.1 * torch.randn(70, 90)).sin(),
}


@pytest.mark.parametrize("name", INITIALISERS)
def test_first_weights_have_torchs_distribution_and_not_its_numbers(name):
    torch.manual_seed(0)
    theirs, compiler = INITIALISERS[name]().detach().numpy(), Compiler()
    torch.manual_seed(0)
    with first_weights(compiler, np.random.default_rng(0)):
        ours = INITIALISERS[name]().detach().numpy()
    assert (compiler.refusal, np.isclose(ours, theirs).mean() < 0.01) == (None, True)
    assert stats.ks_2samp(ours.ravel(), theirs.ravel()).pvalue > 0.01
    if name == "orthogonal":
        np.testing.assert_allclose(ours @ ours.T, 9 * np.eye(70), atol=1e-5)


def test_first_weights_that_torch_must_compute_are_named():
    with first_weights(compiler := Compiler(), np.random.default_rng(0)):
        values = torch.linalg.inv(2 * torch.eye(2))
    assert values.tolist() == [[0.5, 0], [0, 0.5]]
    assert compiler.refusal.startswith("linalg_inv at test_machine.py")
