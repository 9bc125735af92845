# Installs the Python tools that tests and checks use into target/venv, and puts them on PATH.
# Source it from the top of the repository.
venv="$PWD/target/venv"
if ! cmp -s tests/requirements.txt "$venv/requirements.txt"; then
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement tests/requirements.txt
  cp tests/requirements.txt "$venv/requirements.txt"
fi
export PATH="$venv/bin:$PATH"

# One test watches system calls. Unpacking Debian's package needs no root.
if [ "$(uname)" = Linux ] && ! command -v strace > /dev/null; then
  if [ ! -x target/strace/usr/bin/strace ]; then
    mkdir -p target/strace
    [ "$(id -u)" != 0 ] || apt-get update -qq
    (cd target/strace && apt-get download -qq strace libunwind8 && for package in *.deb; do dpkg -x "$package" .; done)
  fi
  printf '#!/bin/sh\nLD_LIBRARY_PATH=%q exec %q "$@"\n' \
    "$(echo "$PWD"/target/strace/usr/lib/*-linux-*)" "$PWD/target/strace/usr/bin/strace" > "$venv/bin/strace"
  chmod +x "$venv/bin/strace"
fi
