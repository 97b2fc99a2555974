#!/usr/bin/env bash
# Takes docker-compose.yml from nothing to credit, scales it, and restores it from a backup.
# It uses the images of stand-ins.sh, and `muster` and `muster-bench` from the PATH.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
# shellcheck source=tests/deploy/common.sh
. tests/deploy/common.sh
export COMPOSE_PROJECT_NAME=muster-check-$$ COMPOSE_PROFILES=workers COMPOSE_HTTP_TIMEOUT=300
export MUSTER_IMAGE=stand-in/muster:local POSTGRES_IMAGE=stand-in/postgres:local {REDIS,S3,WORKER}_IMAGE=stand-in/servers:local
export GATEWAY_ADDRESS=127.0.0.1:18400-18401 API_ADDRESS=127.0.0.1:18402 MUSTER_URL=http://127.0.0.1:18400/
export MUSTER_API=http://$API_ADDRESS MUSTER_IDLE_POLL=6s
read -ra program <<<"${COMPOSE:-docker compose}"
compose() { "${program[@]}" "$@" 2>>"$scratch/compose.log" || fail "compose $*: $(tail "$scratch/compose.log")"; }
trap 'compose logs --no-color >"$scratch/containers.log"; compose down --volumes --timeout 1; echo "Logs are in $scratch"' EXIT

containers() { docker ps --filter "label=com.docker.compose.project=$COMPOSE_PROJECT_NAME" --quiet "$@"; }
are_healthy() { (($(containers --filter health=healthy | wc -l) == $1)); }

step "One of each service, and two workers"
compose up --detach
wait_until "all are healthy" are_healthy 12
MUSTER_TOKEN=$(compose exec -T api cat /run/muster/operator/secret)
export MUSTER_TOKEN
run_a_batch

step "Three schedulers and two gateways"
scaled=(--scale scheduler=3 --scale gateway=2)
compose up --detach "${scaled[@]}"
wait_until "all are healthy" are_healthy 15
run_a_batch
compose stop worker
# What each scheduler has handled so far.
contacts() {
    for id in $(containers --filter label=com.docker.compose.service=scheduler); do
        curl -fsS --noproxy '*' "http://$(docker inspect -f '{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}' "$id"):8403/metrics" |
            sed -n 's/^muster_rpc_duration_seconds_count.*Ok.*Contact"} //p'
    done
}
under_load "$MUSTER_URL" compose run --rm --no-deps --user 0 --volume "$scratch:/backups" migrate backup /backups/saved
contacts | awk '{ n[NR] = $1; sum += $1; print $1 " contacts" } END { for (i = 1; i <= 3; i++) if (n[i] < sum / 4) exit 1 }' ||
    fail "the schedulers do not share the load"

step "A restore to empty volumes"
compose down --volumes
set -a
# shellcheck source=/dev/null
. "$scratch/saved/secrets.env"
set +a
compose run --rm --user 0 --volume "$scratch:/backups" migrate restore /backups/saved
compose up --detach --scale worker=0
wait_until "all are healthy" are_healthy 12
muster audit >/dev/null
muster batch fetch 1 --out "$scratch/restored" >/dev/null
diff -r "$scratch/out-1" "$scratch/restored"
step Passed
