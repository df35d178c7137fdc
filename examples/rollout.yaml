# A Deployment and its ConfigMap in three members. Each change tries member1 first, needs approval for the others,
# and is rolled back if it fails.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop
data:
  greeting: hello
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 1
  selector:
    matchLabels:
      app: shop
  template:
    metadata:
      labels:
        app: shop
    spec:
      containers:
        - name: shop
          image: nginx:1.28
          envFrom:
            - configMapRef:
                name: shop
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: shop
spec:
  resourceSelectors:
    - apiVersion: apps/v1
      kind: Deployment
      name: shop
  propagateDeps: true
  placement:
    clusterAffinity:
      clusterNames: [member1, member2, member3]
---
apiVersion: navarch.io/v1alpha1
kind: RolloutPolicy
metadata:
  name: careful
spec:
  resourceSelectors:
    - apiVersion: apps/v1
      kind: Deployment
      name: shop
  stages:
    - name: canary
      clusters:
        clusterNames: [member1]
      soakSeconds: 5
    - name: rest
      maxConcurrent: 1
      approval: true
  progressDeadlineSeconds: 30
  onFailure: Rollback
