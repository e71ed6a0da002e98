#!/usr/bin/env bash
# Unpacks Debian packages of any architecture into a folder, and installs nothing.
#
#   tests/guest/packages.sh ARCHITECTURE FOLDER [--alone] PACKAGE...
#
# With --alone, each PACKAGE is a metapackage, and only the first one that it depends on is unpacked.
set -euo pipefail
architecture=$1 folder=$2
shift 2
[ ! -d "$folder" ] || exit 0

state=$(dirname "$folder")/apt-$architecture
mkdir -p "$state"/{lists/partial,archives/partial}
state=$(cd "$state" && pwd)
touch "$state/status"
options=(-o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
  -o "Dir::State::Lists=$state/lists" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
  -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1)
apt-get "${options[@]}" -qq update
if [ "$1" = --alone ]; then
  package=$(apt-cache "${options[@]}" depends "$2" | awk '/Depends/ && !seen++ { print $2 }')
  (cd "$state/archives" && apt-get "${options[@]}" -qq download "$package")
else
  apt-get "${options[@]}" -qq install --download-only --no-install-recommends "$@" >/dev/null
fi
rm -rf "$folder.part"
for package in "$state"/archives/*.deb; do
  dpkg -x "$package" "$folder.part"
  rm "$package"
done
mv "$folder.part" "$folder"
