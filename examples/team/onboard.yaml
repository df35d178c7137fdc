# Everything that the team "shop" needs. An administrator applies this once.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels:
    pod-security.kubernetes.io/enforce: baseline
  annotations:
    navarch.io/allowed-clusters: env=production
---
apiVersion: policy.karmada.io/v1alpha1
kind: FederatedResourceQuota
metadata:
  name: shop
  namespace: shop
spec:
  overall:
    cpu: "2"
    memory: 4Gi
---
# On the hub, the team writes its own namespace...
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shop-edit
  namespace: shop
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: shop}
---
# ...and may ask about it, and call the members.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: shop-team
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: navarch-team}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: shop}
---
# In its members, the team only reads. The policy below takes this binding there.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shop-view
  namespace: shop
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: shop}
---
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterPropagationPolicy
metadata:
  name: shop-rights
spec:
  resourceSelectors:
    - {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, namespace: shop, name: shop-view}
  placement: {}
