# shellcheck shell=bash
# Sourced from the repository's root: the Pythons and programs that the install tests need.

conda_prefix() {
  local prefix=$PWD/.venv-$1
  shift
  [ -d "$prefix/bin" ] || micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$@" >&2
  echo "$prefix"
}

# The newest for which ONNX Runtime has wheels.
: "${EDGEDET_NEWEST_PYTHON:=$(conda_prefix python3.14 python=3.14)/bin/python}"
# JetPack 6's, run under emulation.
: "${EDGEDET_ARM_PYTHON:=$(conda_prefix aarch64 --platform linux-aarch64 python=3.10)/bin/python}"
export EDGEDET_NEWEST_PYTHON EDGEDET_ARM_PYTHON
# A failed install must stop CI, not skip the tests.
test -x "$EDGEDET_NEWEST_PYTHON"
test -x "$EDGEDET_ARM_PYTHON"

if ! command -v uv >/dev/null; then
  python3 -m pip install --quiet --upgrade --target .venv-uv uv
  export PATH=$PATH:$PWD/.venv-uv/bin
fi
if ! command -v qemu-aarch64-static >/dev/null || [ ! -e /usr/aarch64-linux-gnu/lib/libstdc++.so.6 ]; then
  apt-get update
  apt-get install --yes --no-install-recommends qemu-user-static libstdc++6-arm64-cross
fi
