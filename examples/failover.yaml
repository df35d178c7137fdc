# Six replicas that leave a member when it goes down, and return 30 s after it has recovered.
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterTaintPolicy
metadata:
  name: evict-when-down
spec:
  addOnConditions:
    - {conditionType: Ready, operator: NotIn, statusValues: ["True"]}
  removeOnConditions:
    - {conditionType: Ready, operator: In, statusValues: ["True"]}
  taints:
    - {key: cluster.karmada.io/not-ready, effect: NoExecute}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: resilient
  labels:
    app: resilient
spec:
  replicas: 6
  selector:
    matchLabels:
      app: resilient
  template:
    metadata:
      labels:
        app: resilient
    spec:
      containers:
        - name: resilient
          image: nginx:1.29
          resources:
            requests:
              cpu: 50m
              memory: 32Mi
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: resilient
  annotations:
    navarch.io/failback-after: 30s
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: resilient}
  placement:
    replicaScheduling:
      replicaSchedulingType: Divided
