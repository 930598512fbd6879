#!/usr/bin/env bash
# Prints a folder for PYTHONPATH that holds NIXL, installing it outside the checkout if need be.
# The wheel for CUDA also moves KV between CPUs, and needs none of its dependencies for that.
set -euo pipefail

version=1.5.2
folder=${XDG_CACHE_HOME:-$HOME/.cache}/kvrouter-e2e/nixl-$version

if [[ ! -f $folder/installed ]]; then
	python3 -m venv --clear "$folder/venv" >&2
	"$folder/venv/bin/pip" install --quiet --no-deps --upgrade --target "$folder/lib" "nixl==$version" "nixl-cu13==$version" >&2
	touch "$folder/installed"
fi
echo "$folder/lib"
