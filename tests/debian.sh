# debian_install FOLDER PACKAGE... installs packages or, for a user who is not root, unpacks them in FOLDER
# with those that they lack here.
debian_install() (
  folder=$1
  shift
  if [[ $EUID == 0 ]]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
    return
  fi
  mkdir -p "$folder"/{lists/partial,debs}
  apt=(apt-get -qq -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder/debs" -o Debug::NoLocking=1)
  "${apt[@]}" update
  cd "$folder/debs"
  "${apt[@]}" install --simulate --no-install-recommends "$@" |
    awk '/^Inst/ { print $2 }' | xargs "${apt[@]}" download
  for package in *.deb; do dpkg-deb --extract "$package" "$folder"; done
)
