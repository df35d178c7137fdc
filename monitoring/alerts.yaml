# Prometheus alerts for navarch. docs/reference/monitoring.md says how to load them.
# Each hub, operator, agent and mesh zone must be a `job` of its own.
groups:
  - name: navarch
    rules:
      - alert: NavarchAbsent
        expr: absent(navarch_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No navarch process is being scraped
          description: Copies keep running, but no change is delivered and nothing fails over. Run `navarch doctor`.

      - alert: NavarchNoLeader
        expr: max by (job) (navarch_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No process of {{ $labels.job }} runs the controllers
          description: None of them can hold the Lease. Check that they reach their API server.

      - alert: NavarchClusterNotReady
        expr: max by (job, cluster) (navarch_cluster_ready) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.cluster }} is not Ready
          description: It gets no changes and no new workloads. Run `navarch doctor`.

      - alert: NavarchMostClustersNotReady
        expr: avg by (job) (navarch_cluster_ready) < 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Most clusters of {{ $labels.job }} are not Ready
          description: The hub itself may be cut off. Check its network first.

      # A cluster that is not Ready has its own alert.
      - alert: NavarchDeliveryStuck
        expr: |
          max by (job, cluster) (navarch_delivery_lag_seconds) > 600
          unless on (job, cluster) navarch_cluster_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A change has not reached {{ $labels.cluster }} for {{ $value | humanizeDuration }}
          description: The cluster refuses an object, or has one of that name. `navarch status` names it.

      - alert: NavarchDeliverySlow
        expr: |
          histogram_quantile(0.9, sum by (job, cluster, le) (rate(navarch_delivery_duration_seconds_bucket[10m]))) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Deliveries to {{ $labels.cluster }} are slow
          description: A tenth of them take more than 30 s. Check that cluster's API server and admission webhooks.

      - alert: NavarchQueueBacklog
        expr: max by (job, controller, cluster) (navarch_queue_depth) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller {{ $labels.controller }} is not keeping up
          description: More than 100 objects have been waiting for it. Check the load on the API servers.

      - alert: NavarchReconcileErrors
        expr: sum by (job, controller, cluster) (rate(navarch_reconcile_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller {{ $labels.controller }} keeps failing
          description: The log of the leading process has each object and cause.

      - alert: NavarchRemovalHeld
        expr: max by (job, cluster) (navarch_held_removals) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: An edit would take {{ $value }} object(s) out of {{ $labels.cluster }}
          description: They stay, and get no changes. `navarch status` names the edit; undo it, or confirm with `navarch prune`.

      - alert: NavarchRolloutFailed
        expr: max by (job, phase) (navarch_rollouts{phase=~"Failed|RolledBack"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} staged rollout(s) ended as {{ $labels.phase }}"
          description: Find them with `kubectl get stagedrollouts -A`, and ask `navarch rollout status` why.

      # With the default lifetimes, each is renewed at least ten days before its end.
      - alert: NavarchCredentialExpiring
        expr: min by (job, credential) (navarch_credential_expiration_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The credential {{ $labels.credential }} has less than a week left
          description: Its renewal is overdue. Run `navarch doctor`.

      - alert: NavarchCredentialExpiring
        expr: min by (job, credential) (navarch_credential_expiration_timestamp_seconds) - time() < 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The credential {{ $labels.credential }} has less than a day left
          description: Its renewal is overdue. Run `navarch doctor`.

  - name: navarch-hosted
    rules:
      - alert: NavarchControlPlaneNotReady
        expr: max by (job, tcp_namespace, tcp_name) (kamaji_tenant_control_plane_status{status="NotReady"}) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The hosted control plane {{ $labels.tcp_namespace }}/{{ $labels.tcp_name }} is not Ready
          description: Its conditions say why; see `kubectl describe tcp`.

      - alert: NavarchDataStoreNotReady
        expr: max by (job, datastore_name) (kamaji_datastore_status{ready="false"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The DataStore {{ $labels.datastore_name }} fails its check
          description: Its conditions say why; see `kubectl describe datastore`.

      - alert: NavarchControlPlaneCertificateExpiring
        expr: max by (job, tcp_namespace, tcp_name) (kamaji_certificates_current{status!="valid"}) > 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: A certificate of {{ $labels.tcp_namespace }}/{{ $labels.tcp_name }} is invalid or ends within a day
          description: It should have been renewed. Check that the control plane is not paused.

  - name: navarch-mesh
    rules:
      - alert: NavarchMeshConfigurationRejected
        expr: sum by (job, type) (increase(navarch_xds_nacks_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Clients of {{ $labels.job }} reject {{ $labels.type }} responses
          description: They go on with what they had. The log and their DataplaneInsights have the reason.
