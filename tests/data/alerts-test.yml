# For `promtool test rules`. The instance `well` must raise nothing.
rule_files: [../../docs/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'sideband_process_cpu_seconds_total{instance="well"}', values: 0+60x40}
      - {series: 'sideband_sampled_cpu_seconds_total{instance="well"}', values: 0+58x40}
      - {series: 'sideband_last_batch_timestamp_seconds{instance="well"}', values: 0+60x40}
      - {series: 'sideband_spool_age_seconds{instance="well"}', values: 1+0x40}
      - {series: 'sideband_samples_total{instance="well",scope="self"}', values: 0+6000x40}
      - {series: 'sideband_samples_lost_total{instance="well",reason="x"}', values: 0+6x40}
      - {series: 'sideband_process_cpu_seconds_total{instance="idle"}', values: 0+0.01x40}
      - {series: 'sideband_sampled_cpu_seconds_total{instance="idle"}', values: 0+0x40}
      - {series: 'sideband_process_cpu_seconds_total{instance="ill"}', values: 0+60x40}
      - {series: 'sideband_sampled_cpu_seconds_total{instance="ill"}', values: 0+30x40}
      - {series: 'sideband_last_batch_timestamp_seconds{instance="ill"}', values: 0+0x40}
      - {series: 'sideband_spool_age_seconds{instance="ill"}', values: 0+60x40}
      - {series: 'sideband_samples_total{instance="ill",scope="self"}', values: 0+3000x40}
      - {series: 'sideband_samples_lost_total{instance="ill",reason="x"}', values: 0+3000x40}
      - {series: 'sideband_batches_dropped_total{instance="ill",reason="x"}', values: 0+1x40}
      - {series: 'sideband_info{instance="gone",job="shop"}', values: 1+0x10}
      - {series: 'up{instance="gone",job="shop"}', values: 1+0x10 0+0x30}
      - {series: 'up{instance="other",job="shop"}', values: 0+0x40}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SidebandGone",instance="gone"}', value: 1}
          - {labels: '{alertname="SidebandStalled",instance="ill"}', value: 1}
          - {labels: '{alertname="SidebandBlind",instance="ill"}', value: 1}
          - {labels: '{alertname="SidebandLosingSamples",instance="ill"}', value: 1}
          - {labels: '{alertname="SidebandNotDelivering",instance="ill"}', value: 1}
          - {labels: '{alertname="SidebandDroppingBatches",instance="ill"}', value: 1}
