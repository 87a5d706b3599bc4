#!/usr/bin/env bash
# Builds cukiln, then runs the GPU tests and the benchmarks, with no network.
#
#   scripts/on_gpu.sh [tests] [launch] [function] [start] [hit] [compile] [leaks] [inspect]
#                     [tiers] [matrix] [graph] [cupy_dropin] [doctor] [real_files] [trading] [books]
#                     [study] [timer] [tune] [sanitize] [sanitize_faults]
#
# The default is all of them.
#
# It uses the Python on PATH, with its PyTorch, CuPy, JAX, Triton, cuda.core, nvidia-cutlass,
# Kernel Tuner, pytest-xdist and the trading example's requirements, and changes nothing in it.
# The last two steps also need compute-sanitizer on PATH.
# WHEELS names a folder with the wheels of any dependencies that it lacks.
set -uo pipefail
cd "$(dirname "$0")/.."
site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
export PYTHONPATH=$site PYTHONUNBUFFERED=1
install=(timeout 120 python3 -m pip install --quiet --no-index --no-deps --upgrade --target "$site")

[ -z "${WHEELS:-}" ] || "${install[@]}" "$WHEELS"/*.whl || exit
"${install[@]}" --no-build-isolation . || exit

[ $# -gt 0 ] || set -- tests launch function start hit compile leaks inspect tiers matrix \
    graph cupy_dropin doctor real_files trading books study timer tune sanitize sanitize_faults
status=0
for step; do
    if [ "$step" = tests ]; then
        # Interrupted, pytest still reports the failures so far.
        timeout --signal=INT --kill-after=20 500 \
            python3 -m pytest -q -n 8 -m gpu --tb=short tests/{gpu,functions,sanitizer,tuning} ||
                status=1
    elif [ "$step" = study ]; then
        for flags in --algorithm={dqn,ppo}\ --curiosity={0,0.1}; do
            timeout 300 python3 examples/trading/run.py study $flags --out "$site/study $flags" ||
                status=1
        done
    else
        timeout 400 python3 -m "benchmarks.$step" || status=1
    fi
done
exit $status
