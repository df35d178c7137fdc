# Production clusters pull their images from a mirror.
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata:
  name: mirror
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment}
  overrideRules:
    - targetCluster:
        labelSelector:
          matchLabels: {env: production}
      overriders:
        imageOverrider:
          - {component: Registry, operator: replace, value: mirror.example.com}
