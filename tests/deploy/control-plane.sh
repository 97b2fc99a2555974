# shellcheck shell=bash
# Runs the script that sources it again in namespaces of its own, with no route out, and gives it a Kubernetes control
# plane there. Every process ends with the script.

if [ $$ != 1 ]; then
    as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo --preserve-env env "PATH=$PATH")
    exec "${as_root[@]}" unshare --net --mount --uts --pid --fork --mount-proc --kill-child "$0" "$@"
fi
trap 'exit 1' INT TERM
ip link set lo up
# shellcheck source=tests/deploy/common.sh
. tests/deploy/common.sh
mount -t tmpfs scratch "$scratch"
chmod 755 "$scratch"
export KUBECONFIG=$scratch/kubeconfig HELM_CACHE_HOME=$scratch/helm KUBECACHEDIR=$scratch/cache

# daemon PROGRAM ARGUMENT...
daemon() { "$@" >"$scratch/$1.log" 2>&1 & }

start_control_plane() {
    local token
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >"$scratch/tokens.csv"
    openssl genrsa -out "$scratch/accounts.key" 2048
    daemon etcd --data-dir "$scratch/etcd" --listen-client-urls http://127.0.0.1:2379 \
        --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
    daemon kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
        --endpoint-reconciler-type=none --cert-dir="$scratch/certs" --token-auth-file="$scratch/tokens.csv" \
        --authorization-mode=RBAC --service-account-issuer=https://127.0.0.1:6443 --service-cluster-ip-range=10.96.0.0/24 \
        --service-account-key-file="$scratch/accounts.key" --service-account-signing-key-file="$scratch/accounts.key" \
        --kubelet-preferred-address-types=InternalIP
    {
        kubectl config set-cluster here --server=https://127.0.0.1:6443 --certificate-authority="$scratch/certs/apiserver.crt"
        kubectl config set-credentials admin --token="$token"
        kubectl config set-context here --cluster=here --user=admin
        kubectl config use-context here
    } >/dev/null
    wait_until "the API server is ready" kubectl get --raw /readyz
    daemon kube-controller-manager --kubeconfig="$KUBECONFIG" --secure-port=0 --leader-elect=false \
        --flex-volume-plugin-dir="$scratch/flex"
}

# Makes a namespace under Pod Security "restricted", and works in it from now on.
enter_namespace() {
    kubectl create namespace "$1"
    kubectl label namespace "$1" pod-security.kubernetes.io/{enforce,warn}=restricted
    kubectl config set-context here --namespace="$1"
} >/dev/null
