# Opens the Nodes of the production clusters to a search.
apiVersion: search.karmada.io/v1alpha1
kind: ResourceRegistry
metadata:
  name: production
spec:
  targetCluster:
    labelSelector:
      matchLabels: {env: production}
  resourceSelectors:
  - {apiVersion: v1, kind: Node}
