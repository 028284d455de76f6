#!/usr/bin/env bash
# Trains the built-in restorers on gray 96×96 PASCAL VOC crops, in train/ and val/ directories.
# Usage: scripts/train_restorers.sh DIMSIGHT VOC_CROPS
set -euo pipefail
output_directory="$(dirname "$0")/../crates/dimsight/assets/restorers"

while read -r levels anchors epochs; do
    "$1" train "$2" --task restore --gradient "$levels" --anchors "$anchors" --epochs "$epochs" --batch 16 \
        -o "$output_directory/$levels-$anchors.safetensors"
done <<RUNS
3 on 30
5 on 30
3 off 15
5 off 25
RUNS
