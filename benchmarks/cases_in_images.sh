#!/usr/bin/env bash
# side_by_side.py --stored, with each case in the container sandbox. It takes the same arguments.
# The images are built from this machine's programs, in a Podman of its own: see
# tools/private-podman for what that needs.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")

if [[ ${1:-} != --inside ]]; then
  storage=$(mktemp -d)
  trap 'rm -rf "$storage"' EXIT
  "$root/tools/private-podman" run "$storage" "$0" --inside "$@"
  exit
fi
"$root/tools/host-image" sh sleep python3 nginx | podman import --quiet - localhost/base >/dev/null
podman build --quiet --tag=example.invalid/{web,nginx}:1 --file - "$root/cases" >/dev/null <<END
FROM localhost/base
WORKDIR /app
COPY server.py .
END
cd "$root" && python3 -m benchmarks.side_by_side --stored --with='--sandbox container' "${@:2}"
