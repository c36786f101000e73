#!/usr/bin/env bash
# Builds the C in a copy of the tree, with warnings as errors, AddressSanitizer and UBSan, and there runs
#   sanitized.sh                      the tests that reach it
#   sanitized.sh fuzz TARGET [flags]  a fuzz target, guided by the C's coverage (needs clang and atheris)
# PYTHON names an interpreter that has the test dependencies. Linux only.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
python=$("${PYTHON:-python}" -c 'import sys; print(sys.executable)')
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
tar -C "$root" -c --exclude='*.so' --exclude=__pycache__ gputok kernels tests pyproject.toml | tar -C "$copy" -x
cd "$copy"

flags=(-O1 -g -std=gnu11 -fPIC -pthread -Wall -Wextra -Werror -DPy_LIMITED_API=0x030B0000
    -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
    -isystem "$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')")
if [ "${1:-}" = fuzz ]; then
    compiler=clang
    # Only gcc defines the macro by which buffers.c turns its pool off.
    flags+=(-fsanitize=fuzzer-no-link -D__SANITIZE_ADDRESS__)
    runtime=$("$python" -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so
    command=(tests/fuzz/run.py "${@:2}")
else
    compiler=gcc
    runtime=$(gcc -print-file-name=libasan.so)
    # Sanitizers write to the real stderr as they end the process, so pytest must not capture that.
    command=(-m pytest -q --capture=sys -m "not triton" --ignore=tests/safety/test_vector_loops.py
        --ignore=tests/encoding/test_torch_compile.py tests/safety tests/fuzz tests/io tests/compiler
        tests/data/objectives tests/data/datasets/test_windows.py tests/data/loader/test_{plan,unread}.py tests/encoding tests/kernels tests/test_{parity,known_values,tokenizer}.py "$@")
fi
printf '%s\n' kernels/native/*.c gputok/{data,io}/*/*.c | xargs -P 2 -I {} "$compiler" "${flags[@]}" -c {} -o {}.o
for stub in kernels/native/_native.pyi gputok/{data,io}/*/_*.pyi; do
    "$compiler" "${flags[@]}" -shared "$(dirname "$stub")"/*.o -o "${stub%.pyi}.abi3.so"
done

# The sanitizer must find libstdc++ as it starts, or torch's first exception ends the process.
# CPython keeps memory until it exits, which is no leak; and its own allocator would hide overruns.
LD_PRELOAD="$runtime $(gcc -print-file-name=libstdc++.so.6)" \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=3:alloc_dealloc_mismatch=0 \
    UBSAN_OPTIONS=print_stacktrace=1 PYTHONMALLOC=malloc PYTHONPATH="$copy" \
    GPUTOK_FUZZ_FOLDER="${GPUTOK_FUZZ_FOLDER:-$root/build/fuzz}" "$python" "${command[@]}"
