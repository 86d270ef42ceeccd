#!/usr/bin/env bash
# Tests and measures the kit's build of Plait. It installs nothing and needs no network.
set -uo pipefail

all_stages=(doctor test sanitize demo bench)
skipped=77

usage() {
  cat <<END
usage: run.sh [OPTION...] [STAGE...]             these stages, or all: ${all_stages[*]}
       run.sh [OPTION...] STAGE -- ARGUMENT...   one stage, with more arguments for its program
       run.sh [OPTION...] exec COMMAND...        a command, with the kit's Plait importable
  --logs FOLDER      also write each stage's output to FOLDER/STAGE.log
  --device DEVICE    the device to use (default: cuda:0)
  --python PROGRAM   the interpreter to use (default: python3)
Everything runs in the kit's folder.
END
}

die() {
  echo "run.sh: $*" >&2
  exit 2
}

run_pytest() {
  # Workers share the cores, so their idle threads must not spin.
  OMP_WAIT_POLICY=passive "${launcher[@]}" "$python" -m pytest -q -o cache_dir="$scratch/pytest" \
    "${workers[@]}" "$@"
}

stage_doctor() { "$python" -m plait doctor "$@"; }

stage_test() {
  local launcher=()
  run_pytest "$@"
}

stage_sanitize() {
  if ! command -v compute-sanitizer >/dev/null; then
    echo "compute-sanitizer is not on PATH."
    return $skipped
  fi
  # Python may collect tests for longer than the sanitizer would wait for a first CUDA call.
  local launcher=(compute-sanitizer --error-exitcode 1 --target-processes all --launch-timeout 0)
  run_pytest -o timeout=3600 tests/operator/test_harness.py "$@"
}

stage_demo() {
  TQDM_MININTERVAL=5 "$python" example/fashion_mnist.py --device "$device" --root fashion-mnist "$@"
}

stage_bench() { "$python" bench/compare.py --device "$device" --peers "$python" "$@"; }

logs= device=cuda:0 python=python3 stages=()
while (($#)); do
  case $1 in
    -h | --help) usage; exit ;;
    --logs | --device | --python)
      (($# > 1)) || die "$1 needs a value"
      printf -v "${1#--}" %s "$2"
      shift 2 ;;
    exec)
      (($# > 1)) || die "exec needs a command"
      stages+=(exec); shift; break ;;
    --) shift; break ;;
    *)
      [[ " ${all_stages[*]} " == *" $1 "* ]] || { usage >&2; die "unknown argument '$1'"; }
      stages+=("$1"); shift ;;
  esac
done
(($# == 0 || ${#stages[@]} == 1)) || die "exec and -- go with a single stage"
((${#stages[@]})) || stages=("${all_stages[@]}")

if [[ $logs ]]; then
  mkdir -p "$logs" && logs=$(realpath "$logs") || exit 2
fi
python=$("$python" -c 'import sys; print(sys.executable)') || die "name an interpreter with --python"
python=$(realpath --no-symlinks "$python")
cd "$(dirname "$(realpath "$0")")" || exit 2

tag=$("$python" -c 'import sys; print("cp%d%d" % sys.version_info[:2])')
compgen -G "wheels/plait-*-$tag-*.whl" >/dev/null ||
  die "$python is $tag, and cannot load $(echo wheels/plait-*.whl). Name another with --python."

scratch=$(mktemp -d) || exit 2
trap 'rm -rf "$scratch"' EXIT
for wheel in wheels/*.whl; do
  "$python" -m zipfile --extract "$wheel" "$scratch/site" || die "cannot unpack $wheel"
done
export PYTHONPATH=$scratch/site${PYTHONPATH:+:$PYTHONPATH} PATH=${python%/*}:$PATH
export PLAIT_TEST_DEVICE=$device PYTHONUNBUFFERED=1
# The simulated accelerator exists only with this variable.
if [[ $device == sim* ]]; then export PLAIT_TESTING=1; fi

workers=()
if "$python" -c 'import xdist' 2>/dev/null; then
  # Each worker holds a CUDA context of its own.
  workers=(--numprocesses "$(nproc)" --maxprocesses 16)
fi

if [[ ${stages[0]} == exec ]]; then
  if [[ $logs ]]; then "$@" 2>&1 | tee "$logs/exec.log"; else "$@"; fi
  exit
fi

summary= status=0
for stage in "${stages[@]}"; do
  echo "== $stage"
  start=$SECONDS
  "stage_$stage" "$@" 2>&1 | tee ${logs:+"$logs/$stage.log"}
  case $? in
    0) outcome=passed ;;
    "$skipped") outcome=skipped ;;
    *) outcome="FAILED with status $?" status=1 ;;
  esac
  summary+="$stage: $outcome, $((SECONDS - start)) s"$'\n'
done
printf '== summary\n%s' "$summary"
exit $status
