#!/usr/bin/env bash
# Two unmodified BOINC clients count primes for a private Muster. Run it with `deploy/dev demo`.
set -euo pipefail

client_settings=$(dirname "${BASH_SOURCE[0]}")/../tests/client
dir=$(mktemp -d)
started=()

# Clients first, the server last.
stop_everything() {
    for pid in "${started[@]}"; do
        kill "$pid" 2>/dev/null || continue
        wait "$pid" || true
    done
    rm -rf "$dir"
}
trap stop_everything EXIT

step() { printf '\n== %s\n' "$*"; }

step "Starting Muster with a private Postgres and Redis"
muster up --dir "$dir/project" --name Demo >/dev/null &
started=($!)
until [ -e "$dir/project/env" ]; do
    kill -0 "${started[0]}"
    sleep 0.1
done
set -a
# shellcheck source=/dev/null
. "$dir/project/env"
set +a
export MUSTER_SIGNING_KEY=$dir/key XDG_STATE_HOME=$dir
echo "Clients attach at $MUSTER_URL"

step "Adding the example app, and submitting 12 jobs"
muster app add primes "$(command -v count-primes)" --runtime 1m --memory 64MiB --disk 16MiB 2>/dev/null
muster submit primes --count 12

step "Attaching two BOINC clients under two accounts"
for name in first second; do
    password_hash=$(head -c 16 /dev/urandom | md5sum | cut -c -32)
    key=$(curl -fsS --noproxy '*' "${MUSTER_URL}create_account.php?email_addr=$name@example.org&passwd_hash=$password_hash&user_name=$name" |
        sed -n 's|<authenticator>\(.*\)</authenticator>|\1|p')
    cp -r "$client_settings" "$dir/$name"
    # Newer clients try Docker at start, which would call outside.
    DOCKER_HOST=unix:///nonexistent boinc --dir "$dir/$name" --no_gui_rpc --attach_project "$MUSTER_URL" "$key" >"$dir/$name.log" 2>&1 &
    started=($! "${started[@]}")
done

step "Waiting for both to agree on every job"
muster batch wait 1 >/dev/null
muster batch fetch 1 --out "$dir/answers" >/dev/null

step "Validated answers"
for job in $(seq 0 11); do
    cat "$dir/answers/$job/stdout"
done

step "Credit earned"
until muster status --json | grep -q '"grants":0'; do
    sleep 0.1
done
muster status
muster audit >/dev/null
echo "The audit is clean."
