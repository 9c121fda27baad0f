# For `promtool test rules`. In each case the app "failing" must alert, and "healthy" must not.
rule_files: [../../helm/streamflow/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'streamflow_worker_ready{app="failing"}', values: 1x5 stale}
      - {series: 'streamflow_worker_ready{app="healthy", instance="a"}', values: 1x5 stale}
      - {series: 'streamflow_worker_ready{app="healthy", instance="b"}', values: 0x30}
    alert_rule_test:
      - {alertname: StreamflowDown, eval_time: 7m, exp_alerts: []}
      - alertname: StreamflowDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {app: failing, severity: critical}
            exp_annotations:
              summary: "No worker of failing is reachable."
              description: "Input is not consumed and timers do not fire. Check the worker logs, and run `streamflow doctor`."

  - interval: 1m
    input_series:
      - {series: 'streamflow_shards{app="failing"}', values: 2x30}
      - {series: 'streamflow_shard_phase{app="failing", shard="0", phase="running"}', values: 1x30}
      - {series: 'streamflow_shard_phase{app="failing", shard="1", phase="stalled"}', values: 1x30}
      - {series: 'streamflow_shards{app="healthy"}', values: 1x30}
      - {series: 'streamflow_shard_phase{app="healthy", shard="0", phase="running"}', values: 0x5 1x25}
    alert_rule_test:
      - {alertname: StreamflowShardsNotRunning, eval_time: 9m, exp_alerts: []}
      - alertname: StreamflowShardsNotRunning
        eval_time: 11m
        exp_alerts:
          - exp_labels: {app: failing, severity: critical}
            exp_annotations:
              summary: "1 shards of failing are not running."
              description: "/status on each worker reports the phase, restore progress and last error of its shards."

  - interval: 1m
    input_series:
      - {series: 'streamflow_shards{app="failing"}', values: 2x30}
    alert_rule_test:
      - {alertname: StreamflowShardsNotRunning, eval_time: 9m, exp_alerts: []}
      - alertname: StreamflowShardsNotRunning
        eval_time: 11m
        exp_alerts:
          - exp_labels: {app: failing, severity: critical}
            exp_annotations:
              summary: "2 shards of failing are not running."
              description: "/status on each worker reports the phase, restore progress and last error of its shards."

  - interval: 1m
    input_series:
      - {series: 'streamflow_worker_quiet_seconds{app="failing", instance="a"}', values: 0+60x30}
      - {series: 'streamflow_worker_quiet_seconds{app="healthy", instance="b"}', values: 2x30}
    alert_rule_test:
      - {alertname: StreamflowWorkerFrozen, eval_time: 1m, exp_alerts: []}
      - alertname: StreamflowWorkerFrozen
        eval_time: 3m
        exp_alerts:
          - exp_labels: {app: failing, instance: a, severity: critical}
            exp_annotations:
              summary: "A worker of failing on a has a blocked main loop."
              description: "Look for a pure activity that blocks, or an unresponsive disk."

  - interval: 1m
    input_series:
      - {series: 'streamflow_lag_records{app="failing"}', values: 20000+1000x30}
      - {series: 'streamflow_lag_records{app="healthy"}', values: 900000-1000x30}
    alert_rule_test:
      - {alertname: StreamflowLagGrowing, eval_time: 10m, exp_alerts: []}
      - alertname: StreamflowLagGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {app: failing, severity: warning}
            exp_annotations:
              summary: "failing has growing consumer lag."
              description: "Add workers, up to the shard count, or check whether in-flight activities have reached activity_concurrency."

  - interval: 1m
    input_series:
      - {series: 'streamflow_timer_overdue_seconds{app="failing"}', values: 0+60x30}
      - {series: 'streamflow_timer_overdue_seconds{app="healthy"}', values: 0 90 90 0x27}
    alert_rule_test:
      - {alertname: StreamflowTimersOverdue, eval_time: 5m, exp_alerts: []}
      - alertname: StreamflowTimersOverdue
        eval_time: 8m
        exp_alerts:
          - exp_labels: {app: failing, severity: warning}
            exp_annotations:
              summary: "Timers of failing are over a minute late."
              description: "A timer waits until all earlier input has been read. Look for lag, or a producer's open transaction."

  - interval: 1m
    input_series:
      - {series: 'streamflow_held_back_seconds{app="failing"}', values: 0+60x30}
      - {series: 'streamflow_held_back_by_seconds{app="failing", shard="0", holder_shard="2", holder_partition="paid/2"}', values: 0+60x30}
      - {series: 'streamflow_held_back_by_seconds{app="failing", shard="1", holder_shard="3", holder_partition="paid/3"}', values: 5x30}
      - {series: 'streamflow_held_back_seconds{namespace="shop", app="silent"}', values: 0+60x30}
      - {series: 'streamflow_held_back_by_seconds{namespace="shop", app="silent", shard="0", holder_shard="1"}', values: 0+60x30}
      - {series: 'streamflow_held_back_seconds{app="unnamed"}', values: 0+60x30}
      - {series: 'streamflow_held_back_seconds{app="healthy"}', values: 1x30}
    alert_rule_test:
      - {alertname: StreamflowShardHeldBack, eval_time: 5m, exp_alerts: []}
      - alertname: StreamflowShardHeldBack
        eval_time: 8m
        exp_alerts:
          - exp_labels: {app: failing, severity: warning}
            exp_annotations:
              summary: "The watermark of failing is held back by shard 2, partition paid/2."
              description: &held_back "Timers and merged input wait for it. Check whether that shard is running or lags, and whether the partition has an open transaction."
          - exp_labels: {namespace: shop, app: silent, severity: warning}
            exp_annotations:
              summary: "The watermark of silent is held back by shard 1."
              description: *held_back
          - exp_labels: {app: unnamed, severity: warning}
            exp_annotations:
              summary: "The watermark of unnamed is held back."
              description: *held_back

  - interval: 1m
    input_series:
      - {series: 'streamflow_dead_letters_total{app="failing", reason="invalid_json"}', values: _x20 1x10}
      - {series: 'streamflow_dead_letters_total{app="healthy", reason="limit"}', values: 7x30}
    alert_rule_test:
      - {alertname: StreamflowDeadLetters, eval_time: 15m, exp_alerts: []}
      - alertname: StreamflowDeadLetters
        eval_time: 22m
        exp_alerts:
          - exp_labels: {app: failing, reason: invalid_json, severity: warning}
            exp_annotations:
              summary: "failing has new dead letters: invalid_json."
              description: "`streamflow dlq list` lists the dead letters."

  - interval: 1m
    input_series:
      - {series: 'streamflow_dead_letters_total{app="failing", reason="limit"}', values: 7x20 8x10}
    alert_rule_test:
      - {alertname: StreamflowDeadLetters, eval_time: 15m, exp_alerts: []}
      - alertname: StreamflowDeadLetters
        eval_time: 22m
        exp_alerts:
          - exp_labels: {app: failing, reason: limit, severity: warning}
            exp_annotations:
              summary: "failing has new dead letters: limit."
              description: "`streamflow dlq list` lists the dead letters."

  - interval: 1m
    input_series:
      - {series: 'streamflow_needs_attention{app="failing", reason="undo_failed"}', values: 3x30}
      - {series: 'streamflow_needs_attention{app="healthy", reason="undo_failed"}', values: 0x30}
    alert_rule_test:
      - {alertname: StreamflowRunsNeedAttention, eval_time: 4m, exp_alerts: []}
      - alertname: StreamflowRunsNeedAttention
        eval_time: 6m
        exp_alerts:
          - exp_labels: {app: failing, reason: undo_failed, severity: warning}
            exp_annotations:
              summary: "3 runs of failing wait for an operator: undo_failed."
              description: "`streamflow runs list` lists the runs."

  - interval: 1m
    input_series:
      - {series: 'streamflow_activity_results_total{app="failing", activity="charge", result="failed"}', values: 0+9x30}
      - {series: 'streamflow_activity_results_total{app="failing", activity="charge", result="succeeded"}', values: 0+1x30}
      - {series: 'streamflow_activity_results_total{app="healthy", activity="charge", result="failed"}', values: 0+1x30}
      - {series: 'streamflow_activity_results_total{app="healthy", activity="charge", result="succeeded"}', values: 0+9x30}
    alert_rule_test:
      - {alertname: StreamflowActivityFailing, eval_time: 9m, exp_alerts: []}
      - alertname: StreamflowActivityFailing
        eval_time: 13m
        exp_alerts:
          - exp_labels: {app: failing, activity: charge, severity: warning}
            exp_annotations:
              summary: "Most attempts at charge fail in failing."
              description: "Check the service that the activity calls."

  - interval: 1m
    input_series:
      - {series: 'streamflow_recoveries_total{app="failing"}', values: 0+5x30}
      - {series: 'streamflow_recoveries_total{app="healthy"}', values: 0 4x29}
    alert_rule_test:
      - {alertname: StreamflowRecoveringOften, eval_time: 6m, exp_alerts: []}
      - alertname: StreamflowRecoveringOften
        eval_time: 15m
        exp_alerts:
          - exp_labels: {app: failing, severity: warning}
            exp_annotations:
              summary: "Shards of failing keep recovering from the log."
              description: "Commits are failing. The workers' logs name the cause."

  - interval: 1m
    input_series:
      - {series: 'streamflow_registry_unavailable{app="failing"}', values: 1x30}
      - {series: 'streamflow_registry_unavailable{app="healthy"}', values: 1 0x29}
    alert_rule_test:
      - {alertname: StreamflowRegistryUnavailable, eval_time: 1m, exp_alerts: []}
      - alertname: StreamflowRegistryUnavailable
        eval_time: 3m
        exp_alerts:
          - exp_labels: {app: failing, severity: critical}
            exp_annotations:
              summary: "Input of failing waits for the schema registry."
              description: "Input and timers are paused without data loss. /status reports the registry error."

  - interval: 1m
    input_series:
      - {series: 'streamflow_worker_info{app="failing", version="a"}', values: 1x40}
      - {series: 'streamflow_shard_version{app="failing", shard="0", version="b"}', values: 1x40}
      - {series: 'streamflow_worker_info{app="healthy", version="a"}', values: 1x40}
      - {series: 'streamflow_shard_version{app="healthy", shard="0", version="a"}', values: 1x40}
    alert_rule_test:
      - {alertname: StreamflowVersionsDiffer, eval_time: 29m, exp_alerts: []}
      - alertname: StreamflowVersionsDiffer
        eval_time: 31m
        exp_alerts:
          - exp_labels: {app: failing, severity: warning}
            exp_annotations:
              summary: "Workers and shards of failing are on different versions."
              description: "A rollout is stuck, or a rollback did not raise the revision."
