#!/bin/sh
# Installs this checkout in .venv, on the Python version in .python-version and the libraries in requirements.lock.
# Usage: ./install.sh [EXTRA,...]
set -eu
cd "$(dirname "$0")"

# uv finds that Python version, or downloads it, whichever version python3 is.
if ! uv=$(command -v uv); then
    uv=.uv/bin/uv
    [ -x "$uv" ] || { python3 -m venv .uv && .uv/bin/pip install --quiet uv; }
fi

version=$(cat .python-version)
[ -e .venv ] || "$uv" venv --quiet --seed --python "$version" .venv
case $(.venv/bin/python --version) in
    "Python $version".*) ;;
    *) echo "error: .venv is not a Python $version environment. Remove it, and run $0 again." >&2; exit 1 ;;
esac

"$uv" pip install --python .venv --compile-bytecode --constraints requirements.lock --editable ".${1:+[$1]}"
