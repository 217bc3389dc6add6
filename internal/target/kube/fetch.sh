#!/bin/sh
# Downloads the agent. The arguments are the pod's folder and that of its Secret.
set -eu
case $(uname -m) in
  aarch64) arch=arm64 ;;
  *) arch=amd64 ;;
esac
read -r sha256 url <"$2/$arch"

# A gateway that is down is waited for, until the Job's deadline. 410 is its word that the pod is not wanted.
pause=1
while :; do
  code=$(curl --silent --show-error --location --connect-timeout 10 --max-time 120 --write-out '%{http_code}' \
    --output "$1/agent" --config "$2/header" "$url" || true)
  [ "$code" != 410 ]
  if [ "$code" = 200 ] && echo "$sha256  $1/agent" | sha256sum -c; then
    break
  fi
  sleep "$pause"
  pause=$((pause < 16 ? pause * 2 : 30))
done
chmod 755 "$1/agent"
