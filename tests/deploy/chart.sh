#!/usr/bin/env bash
# Checks the chart against a real API server, with no node. Run it with `deploy/dev chart`.
set -euo pipefail
# shellcheck source=tests/deploy/control-plane.sh
. tests/deploy/control-plane.sh
chart=helm/muster

# refused REMEDY VALUES
refused() {
    ! helm template lab $chart --set "$2" >"$scratch/refusal" 2>&1 || fail "$2 is accepted"
    grep -qF -- "$1" "$scratch/refusal" || fail "$2 should say $1: $(cat "$scratch/refusal")"
}

step "Contradictory values"
refused "set postgres.bundled=false" postgres.existingSecret=mine
refused "set redis.existingSecret" redis.bundled=false
refused "set s3.bundled=false" s3.downloadEndpoint=https://s3.example.org
refused "set project.url" ingress.enabled=true
refused "not both" ingress.enabled=true,gatewayApi.enabled=true
refused "remove the path" ingress.enabled=true,project.url=https://example.org/lab/
refused "set tls.apiSecret" api.service.type=LoadBalancer
refused "set secrets.existingSecret" backup.restoreFrom=s3://backups/last
refused "from 1 to autoscaling.maxReplicas" roles.api.replicas=9,roles.api.autoscaling.enabled=true
refused "come to 204 connections" roles.scheduler.replicas=7
refused "raise postgres.connectionBudget" roles.scheduler.autoscaling.enabled=true,roles.scheduler.autoscaling.maxReplicas=7
refused "replica" roles.api.replica=2

start_control_plane
# The kinds that other projects define are accepted here whatever they hold.
for kind in monitoring.coreos.com/{ServiceMonitor,PrometheusRule} gateway.networking.k8s.io/{HTTPRoute,GRPCRoute}; do
    group=${kind%/*} kind=${kind#*/}
    kubectl create -f - >/dev/null <<END
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ${kind,,}s.$group, annotations: {api-approved.kubernetes.io: unapproved}}
spec:
  group: $group
  scope: Namespaced
  names: {kind: $kind, plural: ${kind,,}s}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
END
done
muster up --dir "$scratch/up" --listen 127.0.0.2 --api-listen 127.0.0.2 >/dev/null &
wait_until "there is a Postgres to migrate" test -e "$scratch/up/env"

has_every_pod() {
    local owners
    owners=$(kubectl get deployments,statefulsets -o 'jsonpath={range .items[*]}{.status.replicas}.{"\n"}{end}'
        kubectl get jobs -o 'jsonpath={range .items[*]}{.status.active}.{"\n"}{end}')
    ! grep -x '0\?\.' <<<"$owners"
}

# check HELM_ARGUMENT...: installs and upgrades, in the current namespace.
check() {
    local secrets
    helm lint --strict --quiet $chart "$@"
    helm install lab $chart "$@" >/dev/null
    wait_until "every pod is admitted" has_every_pod
    secrets() { kubectl get secrets --field-selector type!=helm.sh/release.v1 -o 'jsonpath={.items[*].data}'; }
    secrets=$(secrets)
    helm upgrade lab $chart "$@" --set image.tag=next >/dev/null
    wait_until "every new pod is admitted" has_every_pod
    [[ $secrets == *MUSTER_UPLOAD_KEYS* && $(secrets) == "$secrets" ]] || fail "the secrets have changed"
    { helm get manifest lab && helm get hooks lab; } |
        kubectl apply --server-side --field-manager=helm --dry-run=server --warnings-as-errors -f - >/dev/null
    helm get hooks lab | kubectl create -f - >/dev/null
    kubectl get deployments,jobs,cronjobs,pods,secrets,configmaps -o json |
        tests/deploy/run_containers.py "$scratch/up/data/servers"
}

step "Default values"
enter_namespace trial
check
! helm template lab $chart -s templates/secret.yaml | kubectl apply --server-side --force-conflicts -f - 2>/dev/null ||
    fail "rendering the chart again can replace its secrets"

for namespace in production variations; do
    step "Values for $namespace"
    enter_namespace $namespace
    openssl req -x509 -newkey ed25519 -nodes -subj /CN=muster -keyout "$scratch/tls.key" -out "$scratch/tls.crt" 2>/dev/null
    {
        for name in ca peer-tls api-tls web-tls; do
            kubectl create secret generic "muster-$name" --from-file={"$scratch"/tls.{key,crt},ca.crt="$scratch/tls.crt"}
        done
        kubectl create secret generic muster-keys --from-literal=MUSTER_{SERVICE_TOKEN,OPERATOR_TOKEN,UPLOAD_KEYS}=sixteen-characters
        kubectl create secret generic muster-postgres \
            '--from-literal=MUSTER_DATABASE_URL=postgres://db.example.org/muster?sslmode=verify-full&sslrootcert=/etc/muster/ca/ca.crt'
        kubectl create secret generic muster-redis --from-literal=MUSTER_REDIS_URL=rediss://cache.example.org
        kubectl create secret generic muster-s3 --from-literal=AWS_{ACCESS_KEY_ID,SECRET_ACCESS_KEY}=static
    } >/dev/null
    if [ $namespace = production ]; then
        check -f $chart/values-production.yaml
    else
        check -f $chart/values-production.yaml --set ingress.enabled=false,gatewayApi.enabled=true,workers.replicas=2 \
            --set 'gatewayApi.parentRefs[0].name=public,api.host=api.example.org,backup.restoreFrom=s3://backups/last' \
            --set 'scripts.check\.sh=exit 0,project.name=Lab: "A" & B,project.changeUrl=true'
    fi
done
step Passed
