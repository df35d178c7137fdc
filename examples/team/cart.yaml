# What the team applies: a Deployment for every cluster that its namespace may use.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cart
spec:
  replicas: 1
  selector:
    matchLabels: {app: cart}
  template:
    metadata:
      labels: {app: cart}
    spec:
      containers:
        - name: cart
          image: nginx:1.29
          resources:
            requests: {cpu: 100m, memory: 64Mi}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: cart
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: cart}
  propagateDeps: true
  placement: {}
