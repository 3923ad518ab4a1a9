# All that an appliance needs in a cluster. docs/kubernetes.md says how to use it.
apiVersion: v1
kind: Namespace
metadata:
  name: appliance-grading # keep nothing else in it: the appliance can enter any pod here
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: appliance, namespace: appliance-grading}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: appliance, namespace: appliance-grading}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, watch, delete, deletecollection]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create] # a WebSocket opens with GET
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: appliance, namespace: appliance-grading}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: appliance}
subjects:
  - {kind: ServiceAccount, name: appliance, namespace: appliance-grading}
---
# A second wall, where the cluster enforces it. Pods cannot open a network socket even where it does not.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-all, namespace: appliance-grading}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
