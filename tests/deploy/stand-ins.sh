#!/usr/bin/env bash
# For a machine with no image registry: makes stand-ins for the upstream images from Debian's packages and the tools that
# are installed here, and builds Muster's image on them. Run it as root. The other scripts here then use them.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
# shellcheck source=deploy/install.sh
. deploy/install.sh
need debootstrap weed
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT

# with_packages NAME PACKAGE...: a copy of the base, as $root/NAME.
with_packages() {
    local tree=$root/$1
    shift
    cp -a "$root/base" "$tree"
    cp /etc/hosts /etc/resolv.conf "$tree/etc"
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$tree/usr/sbin/policy-rc.d"
    # The upstream images give their servers this id.
    chroot "$tree" sh -ec 'groupadd -g 999 postgres; useradd -u 999 -g 999 postgres; groupadd -o -g 999 redis; useradd -o -u 999 -g 999 redis'
    chroot "$tree" apt-get -qq update
    DEBIAN_FRONTEND=noninteractive chroot "$tree" apt-get -qq install --no-install-recommends "$@" >/dev/null 2>&1
}

# import NAME TAG [docker import's options]
import() {
    tar -C "$root/$1" --exclude=./var/{cache/apt,lib/apt/lists} --exclude=./usr/share/{doc,locale,man} -c . |
        docker import "${@:3}" - "stand-in/$2:local"
}

if ! docker image inspect stand-in/{debian,servers,postgres,rust}:local >/dev/null 2>&1; then
    debootstrap --variant=minbase bookworm "$root/base" >/dev/null
    import base debian

    # One image stands in for Redis's, SeaweedFS's and the BOINC client's, of which only the programs are used.
    with_packages servers postgresql-15 redis-server boinc-client
    install "$(command -v weed)" "$root/servers/usr/local/bin"
    install -d -o 999 -g 999 "$root"/servers/{data,var/lib/postgresql/data,run/postgresql}
    install tests/deploy/postgres-entrypoint.sh "$root/servers/usr/local/bin"
    import servers servers -c 'ENV PATH=/usr/lib/postgresql/15/bin:/usr/local/bin:/usr/bin:/bin'
    printf 'FROM stand-in/servers:local\nSTOPSIGNAL SIGINT\nENTRYPOINT ["postgres-entrypoint.sh"]\n' | docker build -q -t stand-in/postgres:local -

    with_packages rust gcc libc6-dev ca-certificates
    cargo fetch --locked
    mkdir -p "$root/rust/cargo/registry"
    cp -a "${CARGO_HOME:-$HOME/.cargo}"/registry/{cache,index} "$root/rust/cargo/registry"
    cp -a "$(rustc --print sysroot)"/{bin,lib} "$root/rust/usr/local"
    import rust rust -c 'ENV CARGO_HOME=/cargo' -c 'ENV CARGO_NET_OFFLINE=true'
fi

docker build --network none -f deploy/Dockerfile -t stand-in/muster:local \
    --build-arg BUILD_IMAGE=stand-in/rust:local --build-arg BASE_IMAGE=stand-in/debian:local .
