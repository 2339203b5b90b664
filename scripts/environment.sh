# Sourced by the other scripts, from the repository's root.

# PYTHON picks another version than that of .python-version.
python=${PYTHON:-python$(<.python-version)}
# Without bytecode, each process that a test starts takes three seconds more to import JAX.
unset PYTHONDONTWRITEBYTECODE

# use_environment EXTRAS: put on PATH a virtual environment that has jaxtd and these extras.
# There is one for each Python version.
use_environment() {
  local folder
  command -v "$python" >/dev/null ||
    { echo "There is no $python. Install it, or name another as PYTHON=..." >&2; return 1; }
  folder=$PWD/.venv-$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
  [ -x "$folder/bin/pip" ] || "$python" -m venv "$folder"
  "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
    --editable ".${1:+[$1]}"
  PATH=$folder/bin:$PATH
}
