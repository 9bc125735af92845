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
  debian_wrap "$CHROMIUM" "$browser" usr/lib/chromium/chromium "FONTCONFIG_FILE=$browser/fonts.conf"
fi
