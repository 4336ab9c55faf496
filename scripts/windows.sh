#!/usr/bin/env bash
# Runs the Python for Windows that test_portable.sh has installed, under Wine and with no network.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
home=$root/outputs/portable/windows

if [ -z "${WINEPREFIX_IS_OURS:-}" ]; then
    WINEPREFIX_IS_OURS=1 exec unshare --user --map-root-user --net "$0" "$@"
fi
ip link set lo up

on_drive() { echo "Z:${1//\//\\}"; }
export WINEPREFIX=$home/wine WINEDEBUG=-all
# With Wine's own C runtime the imports crash, and so does torch with its threads' affinity.
export WINEDLLOVERRIDES="mscoree,mshtml=;ucrtbase=n,b" KMP_AFFINITY=disabled
WINEPATH="$(on_drive "$home");$(on_drive "$home/Library/bin")"
PYTHONPATH=$(on_drive "$root/src")
export WINEPATH PYTHONPATH
unset SHELL  # DVC would run its stages in it.

if [ "$1" != --set-up ]; then
    # Wine's Python needs pipes or a console for its standard streams.
    true | wine "$home/python.exe" "$@" 2>&1 | cat
    exit
fi
wine winecfg -v win10
# Extensions in Rust draw random bytes from this library, which Wine 8 lacks.
x86_64-w64-mingw32-gcc -shared -x c - -ladvapi32 \
    -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll" <<'END'
#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID, ULONG);
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE to, SIZE_T size) { return SystemFunction036(to, size); }
END
