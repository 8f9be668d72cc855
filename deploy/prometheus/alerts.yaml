# Prometheus alert rules. They expect the scrape job to be named "runguard".
groups:
  - name: runguard
    rules:
      - alert: RunGuardDown
        expr: absent(up{job="runguard"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No RunGuard server can be scraped.
          description: Agents are unguarded or stopped, as their clients' failure settings decide.

      - alert: RunGuardServerDown
        expr: up{job="runguard"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A RunGuard server cannot be scraped.
          description: Look at its log, and at whether it ran out of memory.

      - alert: RunGuardDegraded
        expr: sum by (policy) (increase(runguard_degraded_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: RunGuard cannot use its state store.
          description: Servers guard through the database or from memory (policy local), or actions pass unchecked (allow) or are refused (deny). Check that Redis is up and not full.

      - alert: RunGuardOutageMemoryFull
        expr: sum by (what) (increase(runguard_outage_dropped_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A RunGuard server has dropped some of what it kept while both stores were away.
          description: Bring the database back, and do not restart the servers before that.

      - alert: RunGuardDatabaseDown
        expr: min(runguard_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: RunGuard cannot use its database.
          description: Decisions go on, but trips are queued, no alert about them is sent, and keys and policies cannot change.

      - alert: RunGuardEventBacklog
        expr: max(runguard_event_backlog_age_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Trips are waiting to be stored.
          description: History and alerts are late. Check the database's load and disk.

      - alert: RunGuardSlowDecisions
        expr: histogram_quantile(0.99, sum by (le) (rate(runguard_decision_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 1 in 100 decisions take over 100 ms.
          description: Check the servers' CPU and the latency of Redis.

      - alert: RunGuardRequestErrors
        expr: sum by (code) (increase(runguard_rejected_requests_total{code=~"internal_error|busy|rate_limited"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: RunGuard keeps answering with errors.
          description: Those requests get no decision. For internal_error see the log; for rate_limited, the apps' set-up pages.

      - alert: RunGuardCheckCrashes
        # A check's series appears with its first crash, which increase() alone would miss.
        expr: |
          sum by (check) (
            increase(runguard_check_errors_total[15m]) > 0
            or runguard_check_errors_total unless runguard_check_errors_total offset 15m
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: A check has crashed.
          description: It stopped nothing in those decisions. The log has the trace.

      - alert: RunGuardStateUnreadable
        expr: sum(increase(runguard_unreadable_state_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Sessions were restarted because their state was unreadable.
          description: Their counts and spend began again at zero. Check whether something else writes to the same Redis database.

      - alert: RunGuardEventsDropped
        expr: sum(increase(runguard_dropped_events_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Trips could not be stored and were dropped.
          description: They are missing from the history, and paged no one. Check that every server uses the same database.

      - alert: RunGuardAlertsFailing
        expr: sum by (kind) (increase(runguard_alert_failures_total{final="false"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Alerts keep failing and are being retried.
          description: The log and the channel's deliveries give the reason.

      - alert: RunGuardAlertsLost
        expr: sum by (kind) (increase(runguard_alert_failures_total{final="true"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: An alert has failed for good.
          description: Someone was not told of a trip. The log and the channel's deliveries give the reason.
