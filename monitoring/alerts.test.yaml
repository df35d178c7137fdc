# Run with `promtool test rules alerts.test.yaml`. Each case shows when its alert fires, and when it must not.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: every process is gone
    interval: 1m
    input_series:
      - {series: 'navarch_leader{job="hub"}', values: 1x5 stale}
    alert_rule_test:
      - {alertname: NavarchAbsent, eval_time: 8m, exp_alerts: []}
      - alertname: NavarchAbsent
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No navarch process is being scraped
              description: Copies keep running, but no change is delivered and nothing fails over. Run `navarch doctor`.

  - name: a handover is no outage
    interval: 1m
    input_series:
      - {series: 'navarch_leader{job="hub", instance="a"}', values: 1 1 0x10}
      - {series: 'navarch_leader{job="hub", instance="b"}', values: 0 0 0 1x4 0x4}
    alert_rule_test:
      - {alertname: NavarchNoLeader, eval_time: 2m, exp_alerts: []}
      - {alertname: NavarchNoLeader, eval_time: 6m, exp_alerts: []}
      - alertname: NavarchNoLeader
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: hub}
            exp_annotations:
              summary: No process of hub runs the controllers
              description: None of them can hold the Lease. Check that they reach their API server.

  - name: one cluster of three fails, and then another
    interval: 1m
    input_series:
      - {series: 'navarch_cluster_ready{job="hub", cluster="a"}', values: 0x20}
      - {series: 'navarch_cluster_ready{job="hub", cluster="b"}', values: 1x9 0x10}
      - {series: 'navarch_cluster_ready{job="hub", cluster="c"}', values: 1x20}
    alert_rule_test:
      - alertname: NavarchClusterNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: hub, cluster: a}
            exp_annotations:
              summary: Cluster a is not Ready
              description: It gets no changes and no new workloads. Run `navarch doctor`.
      - {alertname: NavarchMostClustersNotReady, eval_time: 9m, exp_alerts: []}
      - alertname: NavarchMostClustersNotReady
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: hub}
            exp_annotations:
              summary: Most clusters of hub are not Ready
              description: The hub itself may be cut off. Check its network first.

  - name: a refused object is stuck, while a busy cluster and one that is down are not
    interval: 1m
    input_series:
      - {series: 'navarch_delivery_lag_seconds{job="hub", cluster="refusing"}', values: 0+60x20}
      - {series: 'navarch_delivery_lag_seconds{job="hub", cluster="busy"}', values: 5x20}
      - {series: 'navarch_delivery_lag_seconds{job="hub", cluster="down"}', values: 0+60x20}
      - {series: 'navarch_cluster_ready{job="hub", cluster="refusing"}', values: 1x20}
      - {series: 'navarch_cluster_ready{job="hub", cluster="down"}', values: 0x20}
    alert_rule_test:
      - {alertname: NavarchDeliveryStuck, eval_time: 12m, exp_alerts: []}
      - alertname: NavarchDeliveryStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: hub, cluster: refusing}
            exp_annotations:
              summary: A change has not reached refusing for 20m 0s
              description: The cluster refuses an object, or has one of that name. `navarch status` names it.

  - name: half of the deliveries to one cluster are slow
    interval: 1m
    input_series:
      - {series: 'navarch_delivery_duration_seconds_bucket{job="hub", cluster="slow", le="30.0"}', values: 0+5x30}
      - {series: 'navarch_delivery_duration_seconds_bucket{job="hub", cluster="slow", le="60.0"}', values: 0+10x30}
      - {series: 'navarch_delivery_duration_seconds_bucket{job="hub", cluster="slow", le="+Inf"}', values: 0+10x30}
      - {series: 'navarch_delivery_duration_seconds_bucket{job="hub", cluster="quick", le="30.0"}', values: 0+10x30}
      - {series: 'navarch_delivery_duration_seconds_bucket{job="hub", cluster="quick", le="60.0"}', values: 0+10x30}
      - {series: 'navarch_delivery_duration_seconds_bucket{job="hub", cluster="quick", le="+Inf"}', values: 0+10x30}
    alert_rule_test:
      - alertname: NavarchDeliverySlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: hub, cluster: slow}
            exp_annotations:
              summary: Deliveries to slow are slow
              description: A tenth of them take more than 30 s. Check that cluster's API server and admission webhooks.

  - name: a burst drains, and a backlog does not
    interval: 1m
    input_series:
      - {series: 'navarch_queue_depth{job="hub", controller="pipeline"}', values: 5000-500x10 0x10}
      - {series: 'navarch_queue_depth{job="hub", controller="execution", cluster="a"}', values: 300x20}
    alert_rule_test:
      - alertname: NavarchQueueBacklog
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: hub, controller: execution, cluster: a}
            exp_annotations:
              summary: The controller execution is not keeping up
              description: More than 100 objects have been waiting for it. Check the load on the API servers.

  - name: errors that pass, and errors that go on
    interval: 1m
    input_series:
      - {series: 'navarch_reconcile_errors_total{job="hub", controller="pipeline"}', values: 0 9x30}
      - {series: 'navarch_reconcile_errors_total{job="hub", controller="cluster"}', values: 0+2x30}
    alert_rule_test:
      - alertname: NavarchReconcileErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: hub, controller: cluster}
            exp_annotations:
              summary: The controller cluster keeps failing
              description: The log of the leading process has each object and cause.

  - name: two replicas count the same failed rollout
    interval: 1m
    input_series:
      - {series: 'navarch_rollouts{job="hub", instance="a", phase="Failed"}', values: 1x5}
      - {series: 'navarch_rollouts{job="hub", instance="b", phase="Failed"}', values: 1x5}
      - {series: 'navarch_rollouts{job="hub", instance="a", phase="RolledBack"}', values: 0x5}
      - {series: 'navarch_rollouts{job="hub", instance="a", phase="Progressing"}', values: 7x5}
    alert_rule_test:
      - alertname: NavarchRolloutFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, job: hub, phase: Failed}
            exp_annotations:
              summary: 1 staged rollout(s) ended as Failed
              description: Find them with `kubectl get stagedrollouts -A`, and ask `navarch rollout status` why.

  - name: one edit is undone at once, and one is left
    interval: 1m
    input_series:
      - {series: 'navarch_held_removals{job="hub", cluster="a"}', values: 0 30 0x5}
      - {series: 'navarch_held_removals{job="hub", cluster="b"}', values: 0 25x6}
    alert_rule_test:
      - alertname: NavarchRemovalHeld
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, job: hub, cluster: b}
            exp_annotations:
              summary: An edit would take 25 object(s) out of b
              description: They stay, and get no changes. `navarch status` names the edit; undo it, or confirm with `navarch prune`.

  - name: credentials with twenty days, three days and an hour left
    interval: 1m
    input_series:
      - {series: 'navarch_credential_expiration_timestamp_seconds{job="hub", credential="token/a"}', values: 1728000x20}
      - {series: 'navarch_credential_expiration_timestamp_seconds{job="hub", credential="token/b"}', values: 259200x20}
      - {series: 'navarch_credential_expiration_timestamp_seconds{job="hub", credential="serving"}', values: 3600x20}
    alert_rule_test:
      - alertname: NavarchCredentialExpiring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: hub, credential: token/b}
            exp_annotations:
              summary: The credential token/b has less than a week left
              description: Its renewal is overdue. Run `navarch doctor`.
          - exp_labels: {severity: warning, job: hub, credential: serving}
            exp_annotations:
              summary: The credential serving has less than a week left
              description: Its renewal is overdue. Run `navarch doctor`.
          - exp_labels: {severity: critical, job: hub, credential: serving}
            exp_annotations:
              summary: The credential serving has less than a day left
              description: Its renewal is overdue. Run `navarch doctor`.

  - name: a control plane that sleeps is meant to
    interval: 1m
    input_series:
      - {series: 'kamaji_tenant_control_plane_status{job="host", tcp_namespace="t", tcp_name="eu", status="NotReady", ready="false"}', values: 1x15}
      - {series: 'kamaji_tenant_control_plane_status{job="host", tcp_namespace="t", tcp_name="us", status="Sleeping", ready="false"}', values: 1x15}
    alert_rule_test:
      - alertname: NavarchControlPlaneNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: host, tcp_namespace: t, tcp_name: eu}
            exp_annotations:
              summary: The hosted control plane t/eu is not Ready
              description: Its conditions say why; see `kubectl describe tcp`.

  - name: one DataStore of two fails
    interval: 1m
    input_series:
      - {series: 'kamaji_datastore_status{job="host", datastore_name="a", ready="false"}', values: 1x10}
      - {series: 'kamaji_datastore_status{job="host", datastore_name="b", ready="true"}', values: 1x10}
    alert_rule_test:
      - alertname: NavarchDataStoreNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: host, datastore_name: a}
            exp_annotations:
              summary: The DataStore a fails its check
              description: Its conditions say why; see `kubectl describe datastore`.

  - name: a tenant's certificate is not renewed
    interval: 1m
    input_series:
      - {series: 'kamaji_certificates_current{job="host", tcp_namespace="t", tcp_name="eu", status="expiring"}', values: 1x40}
      - {series: 'kamaji_certificates_current{job="host", tcp_namespace="t", tcp_name="us", status="valid"}', values: 4x40}
    alert_rule_test:
      - alertname: NavarchControlPlaneCertificateExpiring
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: critical, job: host, tcp_namespace: t, tcp_name: eu}
            exp_annotations:
              summary: A certificate of t/eu is invalid or ends within a day
              description: It should have been renewed. Check that the control plane is not paused.

  - name: a rejection is reported for a quarter of an hour
    interval: 1m
    input_series:
      - {series: 'navarch_xds_nacks_total{job="eu", type="rds"}', values: 0 0 1x30}
      - {series: 'navarch_xds_nacks_total{job="eu", type="eds"}', values: 0x30}
    alert_rule_test:
      - alertname: NavarchMeshConfigurationRejected
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: eu, type: rds}
            exp_annotations:
              summary: Clients of eu reject rds responses
              description: They go on with what they had. The log and their DataplaneInsights have the reason.
      - {alertname: NavarchMeshConfigurationRejected, eval_time: 20m, exp_alerts: []}
