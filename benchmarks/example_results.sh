#!/usr/bin/env bash
# Puts the five examples of ops from references through sweep, fuzz, fit and report on a GPU.
#
#     benchmarks/example_results.sh FOLDER [SECONDS_OF_FUZZING]
#
# Sweeps run one at a time. The fuzzers, which time nothing and mostly wait for compilers, share the GPU.
set -u
cd "$(dirname "$0")/.." || exit
out=${1:?name a folder for the results} budget=${2:-120}
mkdir -p "$out"
bakeoff() { python -m bakeoff "$@"; }
examples=(softmax add_rms_norm matmul attention scatter_add)

for example in "${examples[@]}"; do
    run=$out/h100-${example//_/-}.db
    bakeoff sweep "examples/$example.toml" --plugin "examples/$example.py" --device cuda --out "$run"
done

for op in "${examples[@]}" add_rms_norm_inplace; do
    plugin=examples/${op%_inplace}.py
    bakeoff fuzz "$op" --plugin "$plugin" --device cuda --budget "$budget" --out "$out/found" >"$out/fuzz-$op.txt" 2>&1 &
done

for example in "${examples[@]}"; do
    stem=$out/h100-${example//_/-}
    bakeoff fit "$stem.db" --precision tf32 --out "$stem.json" >"$out/fit-$example.txt" 2>&1
    bakeoff report "$stem.db" --table "$stem.json" --out "$stem.html"
done
wait
tail -n 30 "$out"/fuzz-*.txt
