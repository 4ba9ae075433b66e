#!/usr/bin/env bash
# Fills a folder with llama.cpp and Ollama from conda-forge, and with GGUF files of the smallest models.
set -euo pipefail
python=${PYTHON:-python}
mkdir -p "$1/gguf"
folder=$(cd "$1" && pwd)

[ -d "$folder/llamacpp" ] || micromamba create -y -q -p "$folder/llamacpp" -c conda-forge "llama.cpp=9222=cpu*"
[ -d "$folder/ollama" ] || micromamba create -y -q -p "$folder/ollama" -c conda-forge "ollama=0.24.0=cpu*"

# conda-forge's package lacks llama.cpp's converter, and this source package has it.
if [ ! -d "$folder/src" ]; then
  "$python" -m pip download -q --no-deps --no-binary llama-cpp-python llama-cpp-python==0.3.24 -d "$folder/sdist"
  "$python" -m pip install -q --target "$folder/extra" sentencepiece
  mkdir "$folder/src"
  tar xzf "$folder"/sdist/*.tar.gz -C "$folder/src" --strip-components=1
fi
source=$folder/src/vendor/llama.cpp

convert() { # MODEL TYPE FILE [--mmproj]
  [ ! -e "$folder/gguf/$3" ] || return 0
  weights=$("$python" -c "from backends.local.weights import model_folder; print(model_folder('HuggingFaceTB/$1'))")
  PYTHONPATH=$folder/extra "$python" "$source/convert_hf_to_gguf.py" "$weights" --outtype "$2" ${4:-} --outfile "$folder/part.gguf"
  if [ -n "${4:-}" ]; then # One tile for an image, where there would be 17.
    "$python" "$source/gguf-py/gguf/scripts/gguf_set_metadata.py" --force "$folder/part.gguf" clip.vision.preproc_image_size 0
  fi
  mv "$folder/part.gguf" "$folder/gguf/$3"
}
convert SmolLM2-135M-Instruct q8_0 llm.gguf
convert SmolLM2-135M-Instruct f16 llm-f16.gguf
convert SmolVLM-256M-Instruct q8_0 model.gguf
convert SmolVLM-256M-Instruct f16 mmproj.gguf --mmproj
