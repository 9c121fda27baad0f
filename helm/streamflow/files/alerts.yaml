# A Prometheus rule file for all streamflow apps. The chart narrows each app=~".+" to its own release.
groups:
  - name: streamflow
    rules:
      - alert: StreamflowDown
        expr: |
          max by (namespace, app) (max_over_time(streamflow_worker_ready{app=~".+"}[6h])) >= 0
          unless on (namespace, app) streamflow_worker_ready{app=~".+"}
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "No worker of {{ $labels.app }} is reachable."
          description: Input is not consumed and timers do not fire. Check the worker logs, and run `streamflow doctor`.

      - alert: StreamflowShardsNotRunning
        expr: |
          max by (namespace, app) (streamflow_shards{app=~".+"})
          - (
            sum by (namespace, app) (streamflow_shard_phase{app=~".+", phase="running"})
            or 0 * max by (namespace, app) (streamflow_shards{app=~".+"})
          ) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} shards of {{ $labels.app }} are not running."
          description: /status on each worker reports the phase, restore progress and last error of its shards.

      - alert: StreamflowWorkerFrozen
        expr: max by (namespace, app, instance) (streamflow_worker_quiet_seconds{app=~".+"}) > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A worker of {{ $labels.app }} on {{ $labels.instance }} has a blocked main loop."
          description: Look for a pure activity that blocks, or an unresponsive disk.

      - alert: StreamflowLagGrowing
        expr: |
          sum by (namespace, app) (streamflow_lag_records{app=~".+"}) > 10000
          and sum by (namespace, app) (deriv(streamflow_lag_records{app=~".+"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} has growing consumer lag."
          description: Add workers, up to the shard count, or check whether in-flight activities have reached activity_concurrency.

      - alert: StreamflowTimersOverdue
        expr: max by (namespace, app) (streamflow_timer_overdue_seconds{app=~".+"}) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Timers of {{ $labels.app }} are over a minute late."
          description: A timer waits until all earlier input has been read. Look for lag, or a producer's open transaction.

      - alert: StreamflowShardHeldBack
        expr: max by (namespace, app) (streamflow_held_back_seconds{app=~".+"}) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          # The holder is looked up here. As a label of the alert, each change of it would restart the 5 minutes.
          summary: >-
            The watermark of {{ $labels.app }} is held back
            {{- with printf "topk(1, streamflow_held_back_by_seconds{namespace=%q, app=%q})" $labels.namespace $labels.app | query }}
            by shard {{ . | first | label "holder_shard" }}
            {{- with . | first | label "holder_partition" }}, partition {{ . }}{{ end }}{{ end }}.
          description: Timers and merged input wait for it. Check whether that shard is running or lags, and whether the partition has an open transaction.

      - alert: StreamflowDeadLetters
        expr: |
          sum by (namespace, app, reason) (
            (streamflow_dead_letters_total{app=~".+"} unless streamflow_dead_letters_total{app=~".+"} offset 10m)
            or increase(streamflow_dead_letters_total{app=~".+"}[10m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} has new dead letters: {{ $labels.reason }}."
          description: "`streamflow dlq list` lists the dead letters."

      - alert: StreamflowRunsNeedAttention
        expr: sum by (namespace, app, reason) (streamflow_needs_attention{app=~".+"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} runs of {{ $labels.app }} wait for an operator: {{ $labels.reason }}."
          description: "`streamflow runs list` lists the runs."

      - alert: StreamflowActivityFailing
        expr: |
          sum by (namespace, app, activity) (rate(streamflow_activity_results_total{app=~".+", result="failed"}[5m]))
          / sum by (namespace, app, activity) (rate(streamflow_activity_results_total{app=~".+"}[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Most attempts at {{ $labels.activity }} fail in {{ $labels.app }}."
          description: Check the service that the activity calls.

      - alert: StreamflowRecoveringOften
        expr: sum by (namespace, app) (increase(streamflow_recoveries_total{app=~".+"}[15m])) > 20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Shards of {{ $labels.app }} keep recovering from the log."
          description: Commits are failing. The workers' logs name the cause.

      - alert: StreamflowRegistryUnavailable
        expr: max by (namespace, app) (streamflow_registry_unavailable{app=~".+"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Input of {{ $labels.app }} waits for the schema registry."
          description: Input and timers are paused without data loss. /status reports the registry error.

      - alert: StreamflowVersionsDiffer
        expr: count by (namespace, app) (count by (namespace, app, version) (streamflow_worker_info{app=~".+"} or streamflow_shard_version{app=~".+"})) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Workers and shards of {{ $labels.app }} are on different versions."
          description: A rollout is stuck, or a rollback did not raise the revision.
