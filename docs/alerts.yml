# Prometheus's alert rules for an agent that is blind or not delivering. pull.md lists the metrics.
groups:
  - name: sideband
    rules:
      - alert: SidebandGone
        expr: up == 0 and on (job, instance) max_over_time(sideband_info[1h])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} has stopped answering.
      - alert: SidebandStalled
        expr: time() - sideband_last_batch_timestamp_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} finishes no batches.
      # A service that is nearly idle has too few samples to tell.
      - alert: SidebandBlind
        expr: >-
          rate(sideband_sampled_cpu_seconds_total[15m])
          < 0.8 * (rate(sideband_process_cpu_seconds_total[15m]) > 0.02)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The profile of {{ $labels.instance }} lacks over a fifth of its CPU time.
      - alert: SidebandLosingSamples
        expr: >-
          sum without (reason) (rate(sideband_samples_lost_total[15m]))
          > 0.05 * sum without (scope) (rate(sideband_samples_total[15m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} loses over 5% of its samples.
      - alert: SidebandNotDelivering
        expr: sideband_spool_age_seconds > 600
        labels: {severity: warning}
        annotations:
          summary: Batches on {{ $labels.instance }} have waited for their upload for ten minutes.
      - alert: SidebandDroppingBatches
        expr: sum without (reason) (increase(sideband_batches_dropped_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Batches from {{ $labels.instance }} were refused or lost.
