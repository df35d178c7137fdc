# Half a CPU for this namespace across the fleet, of which member1 may use a fifth.
apiVersion: policy.karmada.io/v1alpha1
kind: FederatedResourceQuota
metadata:
  name: team
spec:
  overall:
    cpu: 500m
  staticAssignments:
    - clusterName: member1
      hard:
        cpu: 100m
