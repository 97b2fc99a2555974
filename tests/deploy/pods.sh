#!/usr/bin/env bash
# Runs the chart's pods on a one-node cluster with no route out: a batch to credit, then a rolling upgrade under load.
# It needs containerd and the images of stand-ins.sh, with `muster` and `muster-bench` on the PATH.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
# shellcheck source=deploy/install.sh
. deploy/install.sh
[ $$ = 1 ] || need kubernetes ip openssl iptables cni
# shellcheck source=tests/deploy/control-plane.sh
. tests/deploy/control-plane.sh
trap '[ $? = 0 ] || { kubectl get pods; kubectl get events --field-selector type=Warning | tail -n 20; tail -n 3 "$scratch"/{containerd,kubelet}.log; }' EXIT
node=10.244.0.1

step "A node"
printf 'FROM stand-in/debian:local\nCMD ["bash", "-c", "trap exit TERM; sleep infinity & wait"]\n' | docker build -q -t stand-in/pause:local - >/dev/null
docker save -o "$scratch/images.tar" stand-in/{pause,muster,postgres,servers}:local
# The node's state stays in this mount namespace, and the kubelet is shown the settings that it wants in place of
# changing the machine's.
mkdir -p /var/lib/{kubelet,cni}
for folder in /run /var/log /var/lib/{kubelet,cni}; do mount -t tmpfs node "$folder"; done
for folder in /proc/sys/{kernel,vm}; do mount -o bind,ro "$folder" "$folder"; done
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    echo "${setting#*=}" >"/run/${setting#*/}"
    mount --bind "/run/${setting#*/}" "/proc/sys/${setting%=*}"
done
mount --make-rshared /
hostname node
ip link add pods type bridge
ip address add $node/24 dev pods
ip link set pods up
ip route add 10.96.0.0/24 dev pods
echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables

mkdir "$scratch/cni"
cat >"$scratch/cni/pods.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "isDefaultGateway": true,
    "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}]}
END
cat >"$scratch/containerd.toml" <<END
version = 2
root = "$scratch/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "stand-in/pause:local"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$scratch/cni"}
END
cat >"$scratch/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
evictionHard: {memory.available: 100Mi}
clusterDNS: [$node]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: $scratch/flex
END
echo "cluster.local {
    bind $node
    kubernetes {
        kubeconfig $KUBECONFIG
    }
}" >"$scratch/Corefile"

daemon containerd --config "$scratch/containerd.toml"
start_control_plane
ctr -n k8s.io images import "$scratch/images.tar" >/dev/null
ctr -n k8s.io images tag docker.io/stand-in/muster:{local,next} >/dev/null
rm "$scratch/images.tar"
daemon kubelet --config "$scratch/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip $node
daemon kube-scheduler --kubeconfig "$KUBECONFIG" --secure-port=0 --leader-elect=false
daemon kube-proxy --kubeconfig "$KUBECONFIG" --conntrack-max-per-core=0 --conntrack-tcp-timeout-{established,close-wait}=0 \
    --cluster-cidr 10.244.0.0/24
daemon coredns -conf "$scratch/Corefile"
wait_until "the node is ready" kubectl wait --for=condition=Ready node/node
for name in first second; do
    mkdir -m 777 "$scratch/$name"
    echo "{apiVersion: v1, kind: PersistentVolume, metadata: {name: $name},
        spec: {capacity: {storage: 20Gi}, accessModes: [ReadWriteOnce], hostPath: {path: $scratch/$name}}}" |
        sed '1i ---' | kubectl create -f - >/dev/null
done

step "helm install, with default values but for the images and two workers"
enter_namespace trial
helm install muster helm/muster --wait --timeout 5m --set image.repository=stand-in/muster,image.tag=local \
    --set postgres.image=stand-in/postgres:local --set={redis,s3,workers}.image=stand-in/servers:local \
    --set workers.replicas=2,defaults.env.MUSTER_IDLE_POLL=6s >/dev/null
helm test muster >/dev/null
printf 'nameserver %s\nsearch cluster.local\noptions ndots:5\n' $node >"$scratch/resolv.conf"
mount --bind "$scratch/resolv.conf" /etc/resolv.conf
MUSTER_TOKEN=$(kubectl get secret muster-keys -o 'jsonpath={.data.MUSTER_OPERATOR_TOKEN}' | base64 -d)
export MUSTER_TOKEN MUSTER_API=http://muster-api.trial.svc:8401
run_a_batch

step "A rolling upgrade under load"
helm upgrade muster helm/muster --reuse-values --wait --set workers.replicas=0 >/dev/null
kubectl wait --for=delete pods -l app.kubernetes.io/component=worker --timeout=2m >/dev/null
is_upgraded() { ! kubectl get pods -o 'jsonpath={.items[*].spec.containers[*].image}' -l 'app.kubernetes.io/component!=test' | grep muster:local; }
upgrade() {
    helm upgrade muster helm/muster --reuse-values --wait --timeout 5m \
        --set image.tag=next,policy.plan_classes.eight.min_ncpus=8,queues.root.queues.default.capacity=2w >/dev/null
    wait_until "the old pods have gone" is_upgraded
}
under_load http://muster-gateway.trial.svc:8400/ upgrade
muster policy classes | grep eight >/dev/null || fail "the declared policy is not in force"
kubectl get pods
helm uninstall muster --wait >/dev/null
step Passed
