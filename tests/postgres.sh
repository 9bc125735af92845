# Puts PostgreSQL's programs on PATH, from Debian's package if they are missing. Each test starts and
# stops a server of its own. Source it from the top of the repository.
unpacked="$PWD/target/postgresql"
newest_postgres() {
  { compgen -G "/usr/lib/postgresql/*/bin/initdb" || compgen -G "$unpacked/usr/lib/postgresql/*/bin/initdb" || true; } |
    sort -V | tail -n 1
}

if ! command -v initdb >/dev/null && [[ -z "$(newest_postgres)" ]]; then
  if [[ $EUID == 0 ]]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends postgresql openssl
  else
    # Unpacking the package, and those that it lacks here, takes no rights.
    mkdir -p "$unpacked"/{lists/partial,debs}
    apt=(apt-get -qq -o "Dir::State::Lists=$unpacked/lists" -o "Dir::Cache=$unpacked/debs" -o Debug::NoLocking=1)
    "${apt[@]}" update
    (
      cd "$unpacked/debs"
      "${apt[@]}" install --simulate --no-install-recommends postgresql openssl |
        awk '/^Inst/ { print $2 }' | xargs "${apt[@]}" download
      for package in *.deb; do dpkg-deb --extract "$package" "$unpacked"; done
    )
  fi
fi

if ! command -v initdb >/dev/null; then
  PATH="$(dirname "$(newest_postgres)"):$PATH"
fi
if [[ "$(command -v initdb)" == "$unpacked"/* ]]; then
  PATH="$PATH:$unpacked/usr/bin"
  export LD_LIBRARY_PATH="$unpacked/usr/lib/$(uname -m)-linux-gnu${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
fi
