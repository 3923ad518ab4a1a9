#!/bin/sh
# A one-node cluster, as process 1 of namespaces of its own. Its root is nobody on the host. cluster.py starts it.
set -eu
here=$PWD address=10.99.0.1
export PATH=$here/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=$here

mount --make-rshared /
for folder in /run /var/lib /var/log /opt /usr/libexec /sys/fs/cgroup; do mount -t tmpfs none $folder; done
for controllers in $(cut -d: -f2 /proc/self/cgroup | grep .); do
  mkdir "/sys/fs/cgroup/${controllers#name=}"
  mount -t cgroup -o "$controllers" none "/sys/fs/cgroup/${controllers#name=}"
done
ip link set lo up
ip address add $address/32 dev lo
hostname node

mkdir cni
cat >cni/10-none.conflist <<END
{"cniVersion": "1.0.0", "name": "none", "plugins": [{"type": "addressed"}]}
END
# The node has no interface to give a pod, so its network plugin hands out an address and does no more.
cat >bin/addressed <<'END'
#!/bin/sh
[ "$CNI_COMMAND" != ADD ] || echo '{"cniVersion": "1.0.0", "interfaces": [{"name": "eth0"}], "ips": [{"address": "10.98.0.2/24", "interface": 0}]}'
END
chmod +x bin/addressed

cat >containerd.toml <<END
version = 2
root = "$here/containerd"
grpc.address = "$here/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "$here/bin", conf_dir = "$here/cni"}
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
containerRuntimeEndpoint: unix://$here/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 100Mi}
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
END

containerd --config containerd.toml >containerd.log 2>&1 &
etcd --data-dir /run/etcd --unsafe-no-fsync >etcd.log 2>&1 &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $address --service-cluster-ip-range 10.97.0.0/24 \
  --tls-cert-file server.pem --tls-private-key-file server.pem --token-auth-file tokens.csv --authorization-mode RBAC \
  --service-account-issuer test --service-account-key-file server.pem --service-account-signing-key-file server.pem \
  --kubelet-preferred-address-types InternalIP >apiserver.log 2>&1 &
until kubectl --kubeconfig inside.json get --raw /readyz >/dev/null 2>&1; do sleep 0.5; done
kube-controller-manager --kubeconfig inside.json --leader-elect=false --secure-port 0 >controllers.log 2>&1 &
kube-scheduler --kubeconfig inside.json --leader-elect=false --secure-port 0 >scheduler.log 2>&1 &
kubelet --config kubelet.yaml --kubeconfig inside.json --root-dir "$here/kubelet" --node-ip $address \
  --node-labels pool=grading >kubelet.log 2>&1 &
wait
