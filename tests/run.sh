#!/usr/bin/env bash
# Installs what the tests need, builds everything in build/, and runs the tests.
# Arguments go to ctest, for example: tests/run.sh -R Bpf
# Without any, the slow tests that tests/run.sh -L long runs are left out.
set -euo pipefail
cd "$(dirname "$0")/.."

cmake/install-deps.sh tests
cmake -S . -B build -G Ninja -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=16 \
  -DSIDEBAND_BUILD_BENCH=OFF >/dev/null
cmp -s tests/servers/requirements.txt build/bindings/requirements.txt || {
  /usr/bin/python3 -m pip install -q --root-user-action=ignore --upgrade --target build/bindings \
    -r tests/servers/requirements.txt
  cp tests/servers/requirements.txt build/bindings/
}
# Huge pages spare the compiler many page faults.
GLIBC_TUNABLES=glibc.malloc.hugetlb=1 cmake --build build --parallel "$(nproc)"

[ $# != 0 ] || set -- -LE long
status=0
ctest --test-dir build --output-on-failure --no-tests=error --parallel 2 "$@" || status=$?
# ctest lists the skipped tests, but not their reasons.
grep -h -A1 ': Skipped$' build/Testing/Temporary/LastTest.log | grep -v -e ': Skipped$' -e '^--$' |
  sort | uniq -c | sed 's/^ *\([0-9]*\)/\1 skipped:/' || true
exit "$status"
