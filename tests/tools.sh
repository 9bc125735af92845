# Installs the tools that tests and checks use into target/venv, and puts them on PATH.
# Source it from the top of the repository.
venv="$PWD/target/venv"
if ! cmp -s tests/requirements.txt "$venv/requirements.txt"; then
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement tests/requirements.txt
  cp tests/requirements.txt "$venv/requirements.txt"
fi
export PATH="$venv/bin:$PATH"

source tests/debian.sh
for program in curl git jq openssl strace; do
  command -v "$program" >/dev/null || debian_install "$PWD/target/debian" "$program"
  # It was only unpacked, so it must be told where its libraries are.
  if ! command -v "$program" >/dev/null; then
    printf '#!/bin/sh\nLD_LIBRARY_PATH=%q exec %q "$@"\n' \
      "$PWD/target/debian/usr/lib/$(uname -m)-linux-gnu" "$PWD/target/debian/usr/bin/$program" >"$venv/bin/$program"
    chmod +x "$venv/bin/$program"
  fi
done
command -v cargo-nextest >/dev/null || cargo install --locked --debug --root "$venv" cargo-nextest@0.9.143
