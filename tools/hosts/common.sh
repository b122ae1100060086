# What the script of each host shares. Its arguments are the tests' Python, and then the steps.
set -euo pipefail
native=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
shift
root=$(cd "$(dirname "$0")/../.." && pwd)
home=$root/build/hosts/$(basename "$0" .sh)
version=$("$native" -c 'import sysconfig; print(sysconfig.get_python_version())')
unset PYTHONPATH PYTHONDONTWRITEBYTECODE CC
mkdir -p "$home"
cd "$root"

require() {
  command -v "$1" >/dev/null || { echo "make hosts needs $1. $2" >&2; exit 1; }
}

# Runs a function unless it has succeeded since pyproject.toml last changed.
once() {
  [ "$home/$1.done" -nt pyproject.toml ] || { "$1"; touch "$home/$1.done"; }
}

# Unlike pip, uv chooses the dependencies of another system.
install_wheels() {
  [ -e build/hosts/uv ] || "$native" -m pip install -q --target build/hosts/uv uv
  build/hosts/uv/bin/uv pip install -q --system-certs --python "$native" --link-mode copy \
    --python-platform "$wheel_platform" --target "$packages" --only-binary :all: "$@"
}

# Installs Python with the given packages of conda's, and our dependencies in the tests' versions.
install_python() {
  require micromamba "It installs the other system's Python."
  rm -rf "$home/python"
  micromamba create -q -y -p "$home/python" -c conda-forge --platform "$conda_platform" \
    "python=$version" "$@"
  "$native" -m pip list --format freeze --exclude iree-jax >"$home/versions.txt"
  install_wheels --constraints "$home/versions.txt" -r pyproject.toml --extra lm hatchling
  # An emulator would take minutes. Some of Python's own files are not meant to compile.
  "$native" -m compileall -qq -x '/tests?/' "${packages%/*}" >/dev/null || true
}

# Builds and installs our wheel with the function `emulated`, and runs the given steps with it.
check() {
  local work=${home#"$root"/}
  rm -rf "$work/wheel" "$work/scratch"
  emulated -m hatchling build -t wheel -d "$work/wheel"
  install_wheels --no-deps --reinstall --compile-bytecode "$work"/wheel/*.whl
  PYTHONPATH=src:tests "$native" tools/hosts/checkpoint.py "$work/scratch/llama"
  emulated tools/hosts/steps.py "$work" "$@"
}
