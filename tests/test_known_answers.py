"""`make test-portable` runs the same on ARM64, and with other versions."""

import os
import platform
import subprocess
import sys

import known_answers
import pytest

# The code that a CPU with AVX2 at most would run, and other kernels wherever a library has some.
OLDER_CPU = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX512_ICL AVX512_SPR",
    "ATEN_CPU_CAPABILITY": "default",
    "MKL_CBWR": "COMPATIBLE",
    "OPENBLAS_CORETYPE": "Nehalem",
}


@pytest.mark.parametrize("name", known_answers.RUNS)
def test_a_short_run_gives_its_known_bytes(project, name):
    assert known_answers.answer(name, threads=1) == known_answers.ANSWERS[name]


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these settings are x86's")
def test_so_it_does_on_more_threads_and_with_an_older_cpus_code(tmp_path):
    compiling = {"NUMBA_NUM_THREADS": "3", "NUMBA_CACHE_DIR": str(tmp_path)}
    variables = os.environ | OLDER_CPU | compiling | {"OMP_WAIT_POLICY": "passive"}
    command = [sys.executable, known_answers.__file__, "3"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    found = (done.returncode, done.stdout.count("right"))
    assert found == (0, len(known_answers.RUNS)), done.stdout + done.stderr
