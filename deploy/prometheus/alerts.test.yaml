# promtool test rules deploy/prometheus/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: Every fault fires its alert
    interval: 1m
    input_series:
      - {series: 'up{job="runguard", instance="a"}', values: 1x9 0x30}
      - {series: 'runguard_degraded_total{policy="allow"}', values: 0x9 5+5x30}
      - {series: 'runguard_outage_dropped_total{what="trips"}', values: 0x24 1x15}
      - {series: runguard_database_up, values: 1x9 0x30}
      - {series: runguard_event_backlog_age_seconds, values: 0x9 60+60x30}
      - {series: 'runguard_decision_seconds_bucket{le="0.1"}', values: 0+95x40}
      - {series: 'runguard_decision_seconds_bucket{le="0.25"}', values: 0+100x40}
      - {series: 'runguard_decision_seconds_bucket{le="+Inf"}', values: 0+100x40}
      - {series: 'runguard_rejected_requests_total{code="internal_error"}', values: 0x9 1+1x30}
      - {series: 'runguard_check_errors_total{check="spiral"}', values: _x25 1x15}
      - {series: runguard_unreadable_state_total, values: 0x24 1x15}
      - {series: runguard_dropped_events_total, values: 0x24 1x15}
      - {series: 'runguard_alert_failures_total{kind="slack", final="false"}', values: 0x9 1+1x30}
      - {series: 'runguard_alert_failures_total{kind="slack", final="true"}', values: 0x24 1x15}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="RunGuardDown"}', value: 1}
          - {labels: '{alertname="RunGuardServerDown"}', value: 1}
          - {labels: '{alertname="RunGuardDegraded"}', value: 1}
          - {labels: '{alertname="RunGuardOutageMemoryFull"}', value: 1}
          - {labels: '{alertname="RunGuardDatabaseDown"}', value: 1}
          - {labels: '{alertname="RunGuardEventBacklog"}', value: 1}
          - {labels: '{alertname="RunGuardSlowDecisions"}', value: 1}
          - {labels: '{alertname="RunGuardRequestErrors"}', value: 1}
          - {labels: '{alertname="RunGuardCheckCrashes"}', value: 1}
          - {labels: '{alertname="RunGuardStateUnreadable"}', value: 1}
          - {labels: '{alertname="RunGuardEventsDropped"}', value: 1}
          - {labels: '{alertname="RunGuardAlertsFailing"}', value: 1}
          - {labels: '{alertname="RunGuardAlertsLost"}', value: 1}

  - name: A restart, short hiccups, callers' mistakes and old counts fire nothing
    interval: 1m
    input_series:
      - {series: 'up{job="runguard", instance="a"}', values: 1x19 0x2 1x20}
      - {series: 'up{job="runguard", instance="b"}', values: 1x40}
      - {series: 'runguard_degraded_total{policy="allow"}', values: 0x19 7x20}
      - {series: runguard_database_up, values: 1x19 0 1x20}
      - {series: runguard_event_backlog_age_seconds, values: 0x19 70 130 0x20}
      - {series: 'runguard_decision_seconds_bucket{le="0.1"}', values: 0+999x40}
      - {series: 'runguard_decision_seconds_bucket{le="0.25"}', values: 0+1000x40}
      - {series: 'runguard_decision_seconds_bucket{le="+Inf"}', values: 0+1000x40}
      - {series: 'runguard_rejected_requests_total{code="invalid_key"}', values: 0+50x40}
      - {series: 'runguard_rejected_requests_total{code="busy"}', values: 0x19 1x20}
      - {series: 'runguard_check_errors_total{check="spiral"}', values: 2x40}
      - {series: runguard_dropped_events_total, values: 3x19 0x20}
      - {series: 'runguard_alert_failures_total{kind="slack", final="false"}', values: 0x19 2x20}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[24m])
        eval_time: 40m
        exp_samples: []
