# shellcheck shell=bash
# What the checks of deployments share. Each runs from the top of the repository, with `muster` on the PATH.

scratch=$(mktemp -d)
export MUSTER_SIGNING_KEY=$scratch/key XDG_STATE_HOME=$scratch

step() { printf '== %(%T)T %s\n' -1 "$*"; }

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# wait_until WHAT COMMAND...
wait_until() {
    local deadline=$((SECONDS + 300))
    until "${@:2}" >"$scratch/last-try" 2>&1; do
        ((SECONDS < deadline)) || fail "gave up waiting until $1: $(tail -n 5 "$scratch/last-try")"
        sleep 0.5
    done
}

# field EXPRESSION: of the JSON on standard input, which Python knows as `it`.
field() { python3 -c "import json, sys; it = json.load(sys.stdin); print($1)"; }

is_settled() { muster status --json | field 'sum(it["due"].values())' | grep -x 0; }

# Has the stock clients that are attached take a batch to credit, with files that go through S3.
run_a_batch() {
    local batch n
    mkdir -p "$scratch/inputs"
    for n in 1 2 3 4; do seq "$n" 50000 >"$scratch/inputs/$n"; done
    printf '#!/bin/sh\nexec sort -rn\n' >"$scratch/sort.sh"
    muster app add sort "$scratch/sort.sh" --input stdin --runtime 10s --memory 64MiB --disk 64MiB >/dev/null
    batch=$(muster submit sort --from "$scratch/inputs" --json | field 'it["id"]')
    timeout 400 muster batch wait "$batch" >/dev/null
    muster batch fetch "$batch" --out "$scratch/out-$batch" >/dev/null
    sort -rn "$scratch/inputs/4" | cmp - "$scratch/out-$batch/4/stdout"
    wait_until "it is paid" is_settled
    muster batch show "$batch" --json | field 'it["credit"]["total"] > 0' | grep -qx True || fail "no credit"
    muster audit >/dev/null
}

done_jobs() { muster batch show "$1" --json | field 'it["workunits"]["done"]'; }
has_done() { (($(done_jobs "$1") >= $2)); }

# under_load URL COMMAND...: simulated hosts work throughout, and each report that they saw acknowledged must count.
under_load() {
    local batch hosts seen counted
    muster app add load "$scratch/sort.sh" --boinc-aware --output out --quorum 1 >/dev/null
    batch=$(muster submit load --count 1000000 --json | field 'it["id"]')
    muster-bench --attach "$1" --connections 4 >"$scratch/hosts.json" &
    hosts=$!
    wait_until "the hosts are at work" has_done "$batch" 1000
    "${@:2}"
    wait_until "they have gone on" has_done "$batch" $(($(done_jobs "$batch") + 5000))
    kill "$hosts"
    wait "$hosts"
    wait_until "all is paid" is_settled
    cat "$scratch/hosts.json"
    seen=$(field 'it["sent"], it["acknowledged"]' <"$scratch/hosts.json") counted=$(done_jobs "$batch")
    [ "$seen" = "$counted $counted" ] || fail "hosts were sent and had acknowledged $seen, and the server counts $counted"
    muster batch cancel "$batch" >/dev/null
    muster audit >/dev/null
}
