apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: widgets
spec:
  resourceSelectors:
    - apiVersion: example.com/v1
      kind: Widget
  placement:
    clusterAffinity:
      clusterNames: [member1, member2]
    replicaScheduling:
      replicaSchedulingType: Divided
      replicaDivisionPreference: Weighted
      weightPreference:
        staticWeightList:
          - targetCluster: {clusterNames: [member1]}
            weight: 1
          - targetCluster: {clusterNames: [member2]}
            weight: 2
