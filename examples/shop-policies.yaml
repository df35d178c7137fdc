# Sends the chart in examples/shop to every cluster, as one release. See docs/guides/releasing.md.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: shop, namespace: shop}
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment}
    - {apiVersion: apps/v1, kind: StatefulSet}
    - {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler}
    - {apiVersion: batch/v1, kind: CronJob}
    - {apiVersion: batch/v1, kind: Job}
    - {apiVersion: policy/v1, kind: PodDisruptionBudget}
    - {apiVersion: v1, kind: Service}
  # ConfigMaps and Secrets go where their workloads do.
  propagateDeps: true
---
apiVersion: navarch.io/v1alpha1
kind: RolloutPolicy
metadata: {name: shop, namespace: shop}
spec:
  release: {}
  stages:
    - {name: canary, clusters: {clusterNames: [member1]}, soakSeconds: 10}
    - {name: rest, approval: true}
  progressDeadlineSeconds: 40
  onFailure: Rollback
