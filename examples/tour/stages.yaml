# Each change of `web` tries staging first, and is rolled back if it fails there.
apiVersion: navarch.io/v1alpha1
kind: RolloutPolicy
metadata:
  name: web
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: web}
  stages:
    - name: staging
      clusters:
        labelSelector:
          matchLabels: {env: staging}
      soakSeconds: 5
    - name: production
      approval: true
  progressDeadlineSeconds: 20
  onFailure: Rollback
