# Installs the Python tools that tests and checks use into target/venv, and puts them on PATH.
# Source it from the top of the repository.
venv="$PWD/target/venv"
if ! cmp -s tests/requirements.txt "$venv/requirements.txt"; then
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement tests/requirements.txt
  cp tests/requirements.txt "$venv/requirements.txt"
fi
export PATH="$venv/bin:$PATH"
