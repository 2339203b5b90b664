# Sourced by the other scripts, from the repository's root.

# use_environment EXTRAS: put on PATH a virtual environment that has jaxtd and these extras.
# There is one for each Python version. PYTHON picks the interpreter.
use_environment() {
  local python=${PYTHON:-python3} version folder
  version=$("$python" -c 'import sys
if sys.version_info < (3, 11):
    sys.exit("jaxtd needs Python 3.11 or newer. Name one, as in PYTHON=python3.13")
print("%d.%d" % sys.version_info[:2])')
  folder=$PWD/.venv-$version
  [ -x "$folder/bin/pip" ] || "$python" -m venv "$folder"
  "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --editable ".${1:+[$1]}"
  PATH=$folder/bin:$PATH
}
