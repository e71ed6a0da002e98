#!/usr/bin/env bash
# Prints the path of a Python that has -X perf. If none is installed, it gets conda-forge's.
#
#   find-python.sh FOLDER
set -euo pipefail

for python in python3 python3.1{2,3,4} "$1/bin/python3"; do
  "$python" -c 'import sys; sys.activate_stack_trampoline; print(sys.executable)' 2>/dev/null && exit
done
if ! command -v micromamba >/dev/null; then
  echo "This test needs Python 3.12 or later on PATH, or micromamba to install it." >&2
  exit 1
fi
micromamba create -q -y -p "$1" -c conda-forge python=3.12 >&2
echo "$1/bin/python3"
