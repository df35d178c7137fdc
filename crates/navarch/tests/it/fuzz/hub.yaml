# A hub in the middle of a failover, with one of everything that a plan reads.
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: eu, labels: {env: prod}}
spec: {syncMode: Push, provider: metal, region: west, zones: [a, b]}
status:
  conditions: [{type: Ready, status: "True", reason: ClusterReady, message: "", lastTransitionTime: "2025-01-31T12:00:00Z"}]
  apiEnablements:
    - {groupVersion: apps/v1, resources: [{name: deployments, kind: Deployment}]}
    - {groupVersion: batch/v1, resources: [{name: jobs, kind: Job}]}
  resourceSummary:
    allocatable: {cpu: "16", memory: 64Gi, pods: "220"}
    allocated: {cpu: 1500m, memory: 1Gi, pods: "3"}
  navarch.io/capacity:
    version: 1
    pools:
      - labels: {disk: ssd}
        resources: [cpu, memory, pods]
        nodes: [{name: a, free: [8000, 34359738368, 110]}, {name: b, free: [6500, 33285996544, 107]}]
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: us, labels: {env: prod}}
spec:
  syncMode: Push
  region: east
  taints: [{key: maintenance, effect: NoExecute, timeAdded: "2025-01-31T12:00:00Z"}]
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: asia, labels: {env: prod}}
spec: {syncMode: Pull, region: south}
---
apiVersion: v1
kind: Namespace
metadata: {name: shop, annotations: {navarch.io/allowed-clusters: "env in (prod)"}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop, labels: {app: web}}
spec:
  replicas: 6
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: web
          image: registry.test/web:1
          args: [--fast]
          envFrom: [{configMapRef: {name: settings}}]
          resources: {requests: {cpu: 250m, memory: 64Mi}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: report, namespace: shop}
spec:
  parallelism: 4
  completions: 9
  template: {spec: {restartPolicy: Never, containers: [{name: a, image: report, resources: {limits: {cpu: "1"}}}]}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: shop}
data: {a.json: '{"hosts": ["a", "b"], "port": 80}', b.yaml: "log: {level: info}\n"}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: web, namespace: shop, annotations: {navarch.io/failback-after: 5m}}
spec:
  resourceSelectors:
    - apiVersion: apps/v1
      kind: Deployment
      labelSelector: {matchExpressions: [{key: app, operator: In, values: [web]}]}
  priority: 1
  propagateDeps: true
  failover: {application: {decisionConditions: {tolerationSeconds: 60}, purgeMode: Gracefully, gracePeriodSeconds: 600}}
  placement:
    clusterTolerations: [{key: maintenance, operator: Exists, effect: NoExecute, tolerationSeconds: 30}]
    spreadConstraints:
      - {spreadByField: region, minGroups: 1, maxGroups: 2}
      - {spreadByField: cluster, minGroups: 1, maxGroups: 3}
    replicaScheduling:
      replicaSchedulingType: Divided
      replicaDivisionPreference: Weighted
      weightPreference: {dynamicWeight: AvailableReplicas}
---
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterPropagationPolicy
metadata: {name: jobs}
spec:
  resourceSelectors: [{apiVersion: batch/v1, kind: Job}]
  placement:
    clusterAffinities:
      - {affinityName: first, fieldSelector: {matchExpressions: [{key: region, operator: In, values: [west, south]}]}}
      - {affinityName: second, clusterNames: [us]}
    replicaScheduling:
      replicaSchedulingType: Divided
      replicaDivisionPreference: Weighted
      weightPreference:
        staticWeightList: [{targetCluster: {clusterNames: [eu]}, weight: 2}, {targetCluster: {exclude: [eu]}, weight: 1}]
---
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata: {name: web, namespace: shop, annotations: {navarch.io/cluster-variables: "true"}}
spec:
  resourceSelectors: [{apiVersion: apps/v1, kind: Deployment}]
  overrideRules:
    - targetCluster: {labelSelector: {matchLabels: {env: prod}}}
      overriders:
        imageOverrider: [{component: Registry, operator: replace, value: "${cluster.region}.registry.test"}]
        argsOverrider: [{containerName: web, operator: add, value: ["--env=${cluster.labels.env}"]}]
        labelsOverrider: [{operator: add, value: {where: "${cluster.name}"}}]
        plaintext: [{path: /spec/template/spec/containers/-1/args/0, operator: replace, value: --slow}]
---
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata: {name: settings, namespace: shop}
spec:
  resourceSelectors: [{apiVersion: v1, kind: ConfigMap}]
  overrideRules:
    - overriders:
        fieldOverrider:
          - {fieldPath: /data/a.json, json: [{subPath: /hosts/1, operator: add, value: c}]}
          - {fieldPath: /data/b.yaml, yaml: [{subPath: /log/level, operator: replace, value: debug}]}
---
apiVersion: policy.karmada.io/v1alpha1
kind: FederatedResourceQuota
metadata: {name: team, namespace: shop}
spec: {overall: {cpu: "20", memory: 10Gi}, staticAssignments: [{clusterName: eu, hard: {cpu: "10"}}]}
---
apiVersion: navarch.io/v1alpha1
kind: RolloutPolicy
metadata: {name: careful, namespace: shop}
spec:
  resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: web}]
  stages: [{name: canary, clusters: {clusterNames: [eu]}, soakSeconds: 5}, {name: rest, maxConcurrent: 1}]
  progressDeadlineSeconds: 30
---
apiVersion: work.karmada.io/v1alpha2
kind: ResourceBinding
metadata:
  name: web-deployment
  namespace: shop
  annotations:
    navarch.io/template-digest: "v1:00000000000000000000000000000000"
    navarch.io/moves: 'v1:{"held":{"us":2},"gained":["eu"],"unhealthy":{"eu":"2025-01-31T12:00:00Z"},"shunned":{"asia":"2025-01-31T12:00:00Z"},"failback":true,"away":{"us":{"since":"2025-01-31T12:00:00Z","home":true}}}'
    policy.karmada.io/applied-placement: '{"replicaScheduling":{"replicaSchedulingType":"Divided"}}'
    resourcebinding.karmada.io/dependencies: '[{"apiVersion":"v1","kind":"ConfigMap","namespace":"shop","name":"settings"}]'
spec:
  resource: {apiVersion: apps/v1, kind: Deployment, namespace: shop, name: web, uid: a}
  replicas: 4
  replicaRequirements: {resourceRequest: {cpu: 250m}}
  clusters: [{name: eu, replicas: 3}, {name: asia, replicas: 1}]
  gracefulEvictionTasks:
    - {fromCluster: us, replicas: 2, reason: TaintUntolerated, producer: TaintManager, gracePeriodSeconds: 600, creationTimestamp: "2025-01-31T12:00:00Z"}
status:
  lastScheduledTime: "2025-01-31T12:00:00Z"
  aggregatedStatus: [{clusterName: eu, applied: true, health: Healthy, status: {replicas: 2, readyReplicas: 1}}]
