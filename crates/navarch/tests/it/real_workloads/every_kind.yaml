apiVersion: v1
kind: ConfigMap
full: {data: {a: b}, binaryData: {c: YQ==}, immutable: true}
---
apiVersion: v1
kind: Secret
full: {type: kubernetes.io/basic-auth, stringData: {username: a}}
---
apiVersion: v1
kind: ServiceAccount
full: {imagePullSecrets: [{name: a}], automountServiceAccountToken: false}
---
apiVersion: v1
kind: Service
spec: {ports: [{port: 80}]}
full: {spec: {type: NodePort, selector: {app: a}, sessionAffinity: ClientIP, ipFamilyPolicy: PreferDualStack,
  ports: [{name: a, port: 80, nodePort: 30080}]}}
---
apiVersion: v1
kind: Endpoints
metadata: {name: by-hand}
full: {metadata: {name: full-by-hand}, subsets: [{ports: [{port: 80}], addresses: [{ip: 192.0.2.1}]}]}
---
apiVersion: v1
kind: LimitRange
spec: {limits: [{type: PersistentVolumeClaim, max: {storage: 1Ti}}]}
full: {spec: {limits: [{type: PersistentVolumeClaim, min: {storage: 1Mi}, max: {storage: 1Ti}}]}}
---
apiVersion: v1
kind: ResourceQuota
full: {spec: {hard: {pods: "9"}, scopes: [Terminating]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
full: {spec: {storageClassName: full, volumeMode: Block, selector: {matchLabels: {a: b}}}}
---
apiVersion: v1
kind: PersistentVolume
spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /a}}
full: {spec: {storageClassName: full, persistentVolumeReclaimPolicy: Delete}}
---
apiVersion: v1
kind: Pod
spec: {containers: [{name: app, image: "app:1"}]}
full: {spec: {containers: [{name: app, image: "app:1", env: [{name: A, value: b}], ports: [{containerPort: 80}],
      resources: {limits: {cpu: "0.5"}}, readinessProbe: {httpGet: {port: 80}}, volumeMounts: [{name: v, mountPath: /v}]}],
    volumes: [{name: v, configMap: {name: full}}], tolerations: [{key: a, operator: Exists}], nodeSelector: {a: b}}}
---
apiVersion: v1
kind: PodTemplate
template: {spec: {containers: [{name: app, image: "app:1"}]}}
full: {template: {spec: {containers: [{name: app, image: "app:1", env: [{name: A, value: b}], ports: [{containerPort: 80}],
      resources: {limits: {cpu: "0.5"}}, readinessProbe: {httpGet: {port: 80}}, volumeMounts: [{name: v, mountPath: /v}]}],
    volumes: [{name: v, configMap: {name: full}}], tolerations: [{key: a, operator: Exists}], nodeSelector: {a: b}}}}
---
apiVersion: v1
kind: ReplicationController
spec: {template: {metadata: {labels: {app: a}}, spec: {containers: [{name: app, image: "app:1"}]}}}
full: {spec: {replicas: 2, minReadySeconds: 1}}
---
apiVersion: apps/v1
kind: Deployment
spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: app, image: "app:1"}]}}}
full: {spec: {replicas: 2, strategy: {type: Recreate}, template: {spec: {containers: [{name: app, image: "app:1", env: [{name: A, value: b}], ports: [{containerPort: 80}],
      resources: {limits: {cpu: "0.5"}}, readinessProbe: {httpGet: {port: 80}}, volumeMounts: [{name: v, mountPath: /v}]}],
    volumes: [{name: v, configMap: {name: full}}], tolerations: [{key: a, operator: Exists}], nodeSelector: {a: b}}}}}
---
apiVersion: apps/v1
kind: ReplicaSet
spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: app, image: "app:1"}]}}}
full: {spec: {replicas: 2, minReadySeconds: 1}}
---
apiVersion: apps/v1
kind: StatefulSet
spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: app, image: "app:1"}]}}}
full: {spec: {serviceName: full, updateStrategy: {type: OnDelete}, volumeClaimTemplates: [{metadata: {name: a},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}}
---
apiVersion: apps/v1
kind: DaemonSet
spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: app, image: "app:1"}]}}}
full: {spec: {updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}}}
---
apiVersion: batch/v1
kind: Job
spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: "app:1"}]}}}
full: {spec: {completions: 4, parallelism: 2, completionMode: Indexed, backoffLimitPerIndex: 1, suspend: true}}
---
apiVersion: batch/v1
kind: CronJob
spec: {schedule: "@daily", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: "app:1"}]}}}}}
full: {spec: {timeZone: Etc/UTC, concurrencyPolicy: Forbid, jobTemplate: {spec: {ttlSecondsAfterFinished: 9}}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}
full: {spec: {minReplicas: 2, behavior: {scaleDown: {stabilizationWindowSeconds: 1}}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
spec: {}
full: {spec: {minAvailable: 50%, selector: {matchLabels: {app: a}}, unhealthyPodEvictionPolicy: AlwaysAllow}}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
spec: {controller: example.com/a}
full: {spec: {parameters: {kind: A, name: a}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
spec: {defaultBackend: {service: {name: a, port: {number: 80}}}}
full: {spec: {ingressClassName: full, tls: [{secretName: a}], rules: [{host: a.example.com}]}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
spec: {podSelector: {}}
full: {spec: {egress: [{ports: [{port: 53}]}]}}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
addressType: IPv4
endpoints: []
full: {endpoints: [{addresses: [192.0.2.1]}], ports: [{port: 80}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
full: {rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
full: {rules: [{nonResourceURLs: [/a], verbs: [get]}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
full: {subjects: [{kind: User, name: a}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
full: {subjects: [{kind: ServiceAccount, namespace: a, name: a}]}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
value: 1
full: {preemptionPolicy: Never, description: a}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
handler: a
full: {overhead: {podFixed: {cpu: 1m}}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
provisioner: example.com/a
full: {volumeBindingMode: WaitForFirstConsumer, parameters: {a: b}}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
spec: {}
full: {spec: {attachRequired: false, fsGroupPolicy: File}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
driverName: a
parameters: {a: b}
full: {parameters: {c: d}}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
spec: {}
full: {spec: {selectors: [{cel: {expression: "true"}}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
spec: {spec: {}}
full: {spec: {spec: {devices: {requests: [{name: a, exactly: {deviceClassName: full}}]}}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
spec: {type: Limited, limited: {limitResponse: {type: Reject}}}
full: {spec: {limited: {limitResponse: {type: Queue, queuing: {queues: 8, handSize: 2}}}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
spec: {priorityLevelConfiguration: {name: minimal}}
full: {spec: {matchingPrecedence: 900, distinguisherMethod: {type: ByUser}}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
webhooks: [{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: a, name: b}}}]
full: {webhooks: [{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: a, name: b}},
  rules: [{apiGroups: [example.com], apiVersions: [v1], resources: [absent], operations: [CREATE]}],
  matchConditions: [{name: a, expression: "true"}]}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
webhooks: [{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: a, name: b}}}]
full: {webhooks: [{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: a, name: b}},
  namespaceSelector: {matchLabels: {a: b}}, reinvocationPolicy: IfNeeded}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
spec: {validations: [{expression: "true"}], matchConstraints: {resourceRules: [
  {apiGroups: [example.com], apiVersions: [v1], resources: [absent], operations: [CREATE]}]}}
full: {spec: {failurePolicy: Ignore}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
spec: {policyName: minimal, validationActions: [Warn]}
full: {spec: {matchResources: {objectSelector: {matchLabels: {a: b}}}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: as.example.com}
spec: {group: example.com, scope: Cluster, names: {kind: A, plural: as}, versions: [
  {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}
full: {metadata: {name: bs.example.com}, spec: {names: {kind: B, plural: bs, shortNames: [bee]}}}
