# Gets Debian's Chromium, unless one is on PATH or named in CHROMIUM. Source it from the top of the repository.
source tests/debian.sh
browser="$PWD/target/chromium"
has_chromium() { [[ -n "${CHROMIUM:-}" ]] || command -v chromium >/dev/null; }

if ! has_chromium && [[ ! -x "$browser/usr/lib/chromium/chromium" ]]; then
  debian_install "$browser" chromium fonts-dejavu-core
fi

if ! has_chromium; then
  export CHROMIUM="$browser/run"
  echo "<fontconfig><dir>/usr/share/fonts</dir><dir>$browser/usr/share/fonts</dir><cachedir>$browser/cache</cachedir></fontconfig>" \
    >"$browser/fonts.conf"
  libraries="$(find "$browser" -name 'lib*.so*' -printf '%h\n' | sort -u | paste -sd:)"
  printf '#!/bin/sh\nFONTCONFIG_FILE=%q LD_LIBRARY_PATH=%q exec %q "$@"\n' \
    "$browser/fonts.conf" "$libraries" "$browser/usr/lib/chromium/chromium" >"$CHROMIUM"
  chmod +x "$CHROMIUM"
fi
