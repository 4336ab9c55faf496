#!/usr/bin/env bash
# The known answers on other machines: scripts/test_portable.sh [oldest] [newest] [arm64]
# It needs x86-64 Debian or Ubuntu, micromamba, and about 15 GB below outputs/portable.
set -euo pipefail
cd "$(dirname "$0")/.."
home=$PWD/outputs/portable
pip="$PWD/.venv/bin/python -m pip --quiet"
# What training imports, beside the libraries whose versions are under test.
common="filelock h5py hydra-core<1.4 joblib minari pettingzoo pillow psutil pydantic rich ruamel.yaml threadpoolctl"

python_in() {  # FOLDER VERSION PLATFORM
    micromamba create --quiet -y -p "$1" --platform "$3" -c conda-forge "python=$2" pip --no-pyc
}

install_oldest() {
    python_in "$1" 3.11 linux-64
    "$1/bin/python" -m pip --quiet install $common \
        'torch==2.8.*' 'numpy==2.0.*' 'numba==0.62.*' 'gymnasium==1.2.0' 'safetensors==0.5.*'
}

install_newest() {
    python_in "$1" 3.13 linux-64
    "$1/bin/python" -m pip --quiet install $common 'torch<2.14' numpy numba 'gymnasium<2' safetensors
}

install_arm64() {
    local debs="qemu-user-static libc6-arm64-cross libstdc++6-arm64-cross" sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    dpkg -s $debs >/dev/null 2>&1 || ($sudo apt-get update -qq && $sudo apt-get install -y -qq $debs)
    python_in "$1" 3.12 linux-aarch64
    $pip wheel --wheel-dir "$1/wheels" 'antlr4-python3-runtime==4.9.*'  # Hydra's has no wheel.
    local install="$pip install --target $1/lib/python3.12/site-packages --find-links $1/wheels
        --python-version 3.12 --only-binary=:all: --no-compile
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64"
    # Later ARM builds of torch are for CUDA, and pip would fetch this machine's CUDA for any.
    $install --no-deps 'torch==2.9.1'
    $install $common fsspec jinja2 networkx sympy numpy numba 'gymnasium<2' safetensors
}

for name in ${*:-oldest newest arm64}; do
    echo "== $name"
    [ -e "$home/$name/ready" ] || { "install_$name" "$home/$name"; touch "$home/$name/ready"; }
    emulator=
    [ "$name" != arm64 ] || emulator="qemu-aarch64-static -cpu neoverse-n1 -L /usr/aarch64-linux-gnu"
    PYTHONPATH=$PWD/src NUMBA_CACHE_DIR=$home/$name/compiled NUMBA_NUM_THREADS=3 \
        $emulator "$home/$name/bin/python" tests/known_answers.py 1 3
done
