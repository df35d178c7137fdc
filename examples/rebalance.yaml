# Places the Deployment of failover.yaml afresh, and deletes this request a minute later.
apiVersion: apps.karmada.io/v1alpha1
kind: WorkloadRebalancer
metadata:
  name: resilient
spec:
  workloads:
    - {apiVersion: apps/v1, kind: Deployment, namespace: default, name: resilient}
  ttlSecondsAfterFinished: 60
