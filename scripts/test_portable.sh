#!/usr/bin/env bash
# tidyrl on other machines: scripts/test_portable.sh [oldest] [newest] [arm64] [windows] [macos]
# It needs x86-64 Debian or Ubuntu, micromamba, and about 20 GB below outputs/portable.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD home=$PWD/outputs/portable
export PATH=$root/.venv/bin:$PATH
wanted="-r pyproject.toml --extra pettingzoo"
testers="hatchling hypothesis pytest"

debian() {  # PACKAGE...
    local sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    dpkg -s "$@" >/dev/null 2>&1 ||
        ($sudo apt-get update -qq && $sudo apt-get install -y -qq --no-install-recommends "$@")
}

python_in() {  # FOLDER VERSION PLATFORM
    micromamba create --quiet -y -p "$1" --platform "$3" -c conda-forge "python=$2" pip --no-pyc
}

# Each bound of pyproject.toml is met exactly.
install_oldest() {
    python_in "$1" 3.11 linux-64
    uv pip install --quiet --python "$1/bin/python" --resolution lowest-direct $wanted
    uv pip install --quiet --python "$1/bin/python" $testers
}

install_newest() {
    python_in "$1" 3.13 linux-64
    uv pip install --quiet --python "$1/bin/python" $wanted $testers
}

test_libraries() {
    "$1/bin/python" tests/known_answers.py 1 3
    "$1/bin/python" -m pytest -q tests/test_system.py tests/exporters
}
test_oldest() { test_libraries "$1"; }
test_newest() { test_libraries "$1"; }

install_arm64() {
    debian qemu-user-static libc6-arm64-cross libstdc++6-arm64-cross
    python_in "$1" 3.12 linux-aarch64
    # Later ARM builds of torch are for CUDA.
    uv pip install --quiet --python-platform aarch64-manylinux_2_28 --python-version 3.12 \
        --target "$1/lib/python3.12/site-packages" $wanted 'torch==2.9.1'
}

test_arm64() {
    qemu-aarch64-static -cpu neoverse-n1 -L /usr/aarch64-linux-gnu "$1/bin/python" tests/known_answers.py 3
}

install_windows() {
    debian wine wine64 gcc-mingw-w64-x86-64-win32 iproute2
    python_in "$1" 3.11 win-64
    uv pip install --quiet --python-platform x86_64-pc-windows-msvc --python-version 3.11 \
        --target "$1/Lib/site-packages" -c constraints.txt $wanted $testers
    scripts/windows.sh --set-up
}

# Windows' own Python and wheels, under Wine.
test_windows() {
    local windows=$root/scripts/windows.sh work
    "$windows" tests/known_answers.py 1 3
    "$windows" -m pytest -q tests/test_system.py

    # Linux trains a project, and Windows a clone of it, as git for Windows would check it out.
    work=$(mktemp -d "$home/both-XXXX")
    python -m tidyrl init "$work/linux" --task cartpole
    cd "$work/linux"
    sed -i 's/total_steps: null/total_steps: 4096/' params.yaml
    dvc repro
    git add . && git -c user.name=tidyrl -c user.email=tests@example.invalid commit -qm trained
    git clone -q -c core.autocrlf=true . ../windows
    cd ../windows
    "$windows" -m dvc repro
    git diff --exit-code --stat artifacts/config
    cmp {../linux,.}/artifacts/train/final/weights.safetensors
    "$windows" -m tidyrl reproduce ../linux/artifacts/train
    python -m tidyrl reproduce artifacts/train
    cd "$root" && rm -r "$work"
}

install_macos() { mkdir -p "$1"; }

# It cannot be run here. This shows that each pinned package has a wheel for it.
test_macos() {
    for version in 3.11 3.12 3.13; do
        MACOSX_DEPLOYMENT_TARGET=14.0 uv pip compile --quiet --python-platform aarch64-apple-darwin \
            --python-version $version --only-binary :all: --no-binary antlr4-python3-runtime,gym \
            -c constraints.txt --all-extras pyproject.toml -o "$1/resolved-$version.txt" >/dev/null
    done
}

python -m pip install --quiet uv
for name in ${*:-oldest newest arm64 windows macos}; do
    echo "== $name"
    [ -e "$home/$name/ready" ] || { "install_$name" "$home/$name"; touch "$home/$name/ready"; }
    PYTHONPATH=$root/src NUMBA_NUM_THREADS=3 "test_$name" "$home/$name"
done
