# Puts PostgreSQL's programs on PATH, from Debian's package if they are missing. Each test starts and
# stops a server of its own. Source it from the top of the repository.
source tests/debian.sh
unpacked="$PWD/target/postgresql"
newest_postgres() {
  { compgen -G "/usr/lib/postgresql/*/bin/initdb" || compgen -G "$unpacked/usr/lib/postgresql/*/bin/initdb" || true; } |
    sort -V | tail -n 1
}

if ! command -v initdb >/dev/null && [[ -z "$(newest_postgres)" ]]; then
  debian_install "$unpacked" postgresql
fi

if ! command -v initdb >/dev/null; then
  PATH="$(dirname "$(newest_postgres)"):$PATH"
fi
if [[ "$(command -v initdb)" == "$unpacked"/* ]]; then
  export LD_LIBRARY_PATH="$(debian_libraries "$unpacked")${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
fi

PATH="$PATH:/usr/sbin:$unpacked/usr/sbin"
if ! command -v pgbouncer >/dev/null; then
  debian_install "$unpacked" pgbouncer
fi
if [[ "$(command -v pgbouncer)" == "$unpacked"/* ]]; then
  export LD_LIBRARY_PATH="$(debian_libraries "$unpacked")${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
fi
