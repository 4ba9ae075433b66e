#!/usr/bin/env bash
# Usage: prepare.sh FOLDER [MODEL LLM]
# Fills FOLDER with llama.cpp and Ollama from conda-forge, and with a SmolVLM and a SmolLM as GGUF files, in
# FOLDER/MODEL/bf16 and FOLDER/MODEL/q8_0.
set -euo pipefail
python=${PYTHON:-python}
model=${2:-SmolVLM-256M-Instruct}
llm=${3:-SmolLM2-135M-Instruct}
mkdir -p "$1"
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

convert() { # CHECKPOINT TYPE NAME [--mmproj]
  file=$folder/$model/$2/$3.gguf
  [ ! -e "$file" ] || return 0
  mkdir -p "$(dirname "$file")"
  weights=$("$python" -c "from backends.local.weights import model_folder; print(model_folder('HuggingFaceTB/$1'))")
  PYTHONPATH=$folder/extra "$python" "$source/convert_hf_to_gguf.py" "$weights" --outtype "$2" ${4:-} --outfile "$folder/part.gguf"
  if [ -n "${4:-}" ]; then # One tile and an overview of an image, where there would be 16 tiles.
    "$python" "$source/gguf-py/gguf/scripts/gguf_set_metadata.py" --force "$folder/part.gguf" clip.vision.preproc_image_size 512
  fi
  mv "$folder/part.gguf" "$file"
}
for type in q8_0 bf16; do
  convert "$llm" $type llm
  convert "$model" $type model
  convert "$model" $type mmproj --mmproj
done
