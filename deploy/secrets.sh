#!/bin/sh
# Writes docker compose's secrets, each to its own volume, so that a service is given only those that it needs.
# One that exists is kept, unless the environment has a new value for it.
set -eu
cd /run/muster

random() { od -An -N24 -tx1 /dev/urandom | tr -d ' \n'; }

# keep VOLUME NEW_VALUE LINE...: each LINE has %s where the secret goes.
keep() {
    volume=$1 secret=${2:-$(cat "$1/secret" 2>/dev/null || random)}
    shift 2
    printf %s "$secret" >"$volume/secret.new"
    sync "$volume/secret.new"
    mv "$volume/secret.new" "$volume/secret"
    for line; do
        # shellcheck disable=SC2059
        printf "$line\n" "$secret"
    done >"$volume/env.new"
    mv "$volume/env.new" "$volume/env"
}

keep database "" 'MUSTER_DATABASE_URL=postgres://muster:%s@postgres/muster'
keep cache "" 'MUSTER_REDIS_URL=redis://:%s@redis'
keep files "" 'AWS_SECRET_ACCESS_KEY=%s'
keep services "${MUSTER_SERVICE_TOKEN:-}" "MUSTER_SERVICE_TOKEN='%s'"
keep uploads "${MUSTER_UPLOAD_KEYS:-}" "MUSTER_UPLOAD_KEYS='%s'"
keep operator "${MUSTER_OPERATOR_TOKEN:-}" "MUSTER_OPERATOR_TOKEN='%s'" "MUSTER_TOKEN='%s'"
