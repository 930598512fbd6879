#!/usr/bin/env bash
# Checks the gateway against real vLLM and nginx. See README.md.
set -euo pipefail
here=$(dirname "$0")
venv=$("$here/install.sh")
exec "$venv/bin/python" -u "$here/main.py" "$@"
