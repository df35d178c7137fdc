# navarch's image. None is published, so build and push your own.
image: ""
imagePullPolicy: IfNotPresent
# The names of Secrets in the release's namespace.
imagePullSecrets: []

# A hub in the release's namespace, as `navarch init` installs it.
hub:
  enabled: true
  # Where these three are empty, a new hub has the defaults of `navarch init`, and an upgrade keeps its tags.
  etcdImage: ""
  kubeImageRegistry: ""
  kubeImageTag: ""
  # Further flags of `navarch init`, such as --etcd-replicas=3 or --service-type=LoadBalancer.
  args: []
  # Any setting that `navarch init --print-config` shows.
  config: {}

# A hub for each Karmada object.
operator:
  enabled: false
  replicas: 1
  # Further flags.
  args: []
  resources: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}

# A control plane for each TenantControlPlane object.
hosted:
  enabled: false
  replicas: 2
  # Further flags.
  args: []
  resources: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  # A Secret in this namespace whose entry karmada.config leads to a hub.
  hubKubeconfigSecret: ""
  # For files that the flags name.
  volumes: []
  volumeMounts: []

# The service mesh of this cluster.
mesh:
  enabled: false
  # This cluster's name on the hub.
  zone: ""
  # Share services with the fleet's other clusters. The hub sends the credential for that.
  federated: false
  # Takes other zones' calls to services with mutual TLS, where pods are not routable between clusters.
  ingress:
    enabled: false
    serviceType: LoadBalancer
    # Of the Service. Without a load balancer, navarch.io/mesh-address says where other zones reach it.
    annotations: {}
  replicas: 2
  # Further flags.
  args: []
  resources: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  # A Secret in this namespace whose entry karmada.config leads to a hub.
  hubKubeconfigSecret: ""
  # For files that the flags name.
  volumes: []
  volumeMounts: []
