# Installs the tools that tests and checks use into target/venv, and puts them on PATH.
# Source it from the top of the repository.
source tests/debian.sh
venv="$PWD/target/venv"
# Inside the environment, a confined step can read them.
tools="$venv/debian"

if ! cmp -s tests/requirements.txt "$venv/requirements.txt"; then
  if ! python3 -m venv "$venv" >/dev/null; then
    # Debian's Python comes without pip.
    python3 -m venv --without-pip "$venv"
    debian_install "$tools" python3-pip-whl
    wheel="$({ compgen -G "$tools/usr/share/python-wheels/pip-*" || compgen -G '/usr/share/python-wheels/pip-*'; } | tail -n 1)"
    "$venv/bin/python" "$wheel/pip" install --quiet --no-index "$wheel"
  fi
  "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement tests/requirements.txt
  cp tests/requirements.txt "$venv/requirements.txt"
fi
export PATH="$venv/bin:$PATH"

for program in curl git git-lfs jq openssl strace zstd; do
  command -v "$program" >/dev/null || debian_install "$tools" "$program"
  command -v "$program" >/dev/null ||
    debian_wrap "$venv/bin/$program" "$tools" "usr/bin/$program" "GIT_EXEC_PATH=$tools/usr/lib/git-core" \
      "GIT_TEMPLATE_DIR=$tools/usr/share/git-core/templates"
done
command -v cargo-nextest >/dev/null || cargo install --locked --debug --root "$venv" cargo-nextest@0.9.143
