#!/usr/bin/env bash
# Has Claude Code, Codex and OpenCode each do a task through the gateway while replicas die. See README.md.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
venv=$("$here/install.sh")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/kvrouter-e2e
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# All that needs the network comes first. The programs themselves are in each package's dependency for this platform.
npm install --silent --ignore-scripts --no-audit --no-fund --prefix "$cache/agents" \
	@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 opencode-ai@1.19.5
(cd "$here" && "$venv/bin/python" -c 'import huggingface_hub, servers
huggingface_hub.snapshot_download(servers.MODEL, revision=servers.REVISION, allow_patterns=["*.json", "model.safetensors"])')
(cd "$here/.." && go build -o "$work/router" ./cmd/router)

HF_HUB_OFFLINE=1 unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh \
	"$venv/bin/python" -u "$here/agents.py" "$work" "$cache/agents/node_modules" "$@"
