#!/usr/bin/env bash
# Installs llama.cpp's programs, built for the CPU, into the given folder, from conda-forge.
set -euo pipefail
folder=$1

conda=$(command -v micromamba || command -v mamba || command -v conda) || {
  echo "llama.cpp is not installed: it comes from conda-forge, and micromamba, mamba and conda are not on the PATH." >&2
  exit 1
}
rm -rf "$folder"
"$conda" create -y -q -p "$folder" --override-channels -c conda-forge 'llama.cpp=9222=cpu*' >/dev/null
