# debian_install FOLDER PACKAGE... installs packages or, for a user who is not root, unpacks them in FOLDER
# with those that they lack here.
debian_install() (
  folder=$1
  shift
  if ! command -v apt-get >/dev/null; then
    echo "The tests need $*. Install that, and run them again." >&2
    exit 1
  fi
  if [[ $EUID == 0 ]]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
    return
  fi
  mkdir -p "$folder"/{lists/partial,debs}
  apt=(apt-get -qq -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder/debs" -o Debug::NoLocking=1)
  "${apt[@]}" update
  cd "$folder/debs"
  # What is named may be installed and yet not be on this user's PATH.
  "${apt[@]}" install --simulate --no-install-recommends "$@" |
    awk '/^Inst/ { print $2 }' | xargs "${apt[@]}" download "$@"
  for package in *.deb; do dpkg-deb --extract "$package" "$folder"; done
)

# The LD_LIBRARY_PATH for what was unpacked in FOLDER.
debian_libraries() {
  find "$1" -name 'lib*.so*' -printf '%h\n' | sort -u | paste -sd:
}

# debian_wrap SCRIPT FOLDER PROGRAM [NAME=VALUE]... writes a script that runs a program unpacked in FOLDER.
debian_wrap() {
  local words
  printf -v words '%q ' "LD_LIBRARY_PATH=$(debian_libraries "$2")" "${@:4}" "$2/$3"
  printf '#!/bin/sh\nexec env %s"$@"\n' "$words" >"$1"
  chmod +x "$1"
}
