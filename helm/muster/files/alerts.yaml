groups:
  - name: muster
    rules:
      - alert: MusterRoleMissing
        expr: >-
          group by (namespace, role) (max_over_time(muster_role[1d])) unless group by (namespace, role) (muster_role)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No {{ $labels.role }} is running."
          runbook: docs/monitoring.md#musterrolemissing
      - alert: MusterContactsFailing
        expr: >-
          sum by (namespace) (rate(muster_contacts_failed_total[5m]))
          / sum by (namespace) (rate(muster_http_request_duration_seconds_count{route="/scheduler"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 5 % of contacts reach no working scheduler."
          runbook: docs/monitoring.md#mustercontactsfailing
      - alert: MusterTransfersFailing
        expr: >-
          sum by (namespace) (rate(muster_http_request_duration_seconds_count{status="503"}[5m]))
          / sum by (namespace) (rate(muster_http_request_duration_seconds_count{route!="/scheduler"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Over 5 % of transfers are told to try later."
          runbook: docs/monitoring.md#mustertransfersfailing
      - alert: MusterCacheDown
        expr: >-
          sum by (namespace) (rate(muster_empty_replies_total{reason="unavailable"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Hosts get no work because Redis or the feeder is down."
          runbook: docs/monitoring.md#mustercachedown
      - alert: MusterShedding
        expr: >-
          sum by (namespace, kind) (rate(muster_requests_shed_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests are turned away: {{ $labels.kind }}."
          runbook: docs/monitoring.md#mustershedding
      - alert: MusterContactsSlow
        expr: >-
          histogram_quantile(0.99,
          sum by (namespace, le) (rate(muster_http_request_duration_seconds_bucket{route="/scheduler"}[5m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One contact in a hundred takes over 2.5 seconds."
          runbook: docs/monitoring.md#mustercontactsslow
      - alert: MusterBacklogOld
        expr: >-
          max by (namespace, stage) (muster_backlog_age_seconds{stage!="admission"}) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Work has waited over 15 minutes for {{ $labels.stage }}."
          runbook: docs/monitoring.md#musterbacklogold
      - alert: MusterJobsParked
        expr: >-
          max by (namespace) (muster_jobs{state="parked"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A validator or assimilator keeps failing on some jobs."
          runbook: docs/monitoring.md#musterjobsparked
      - alert: MusterSweepFailing
        expr: >-
          sum by (namespace, sweep) (rate(muster_sweep_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Muster cannot {{ $labels.sweep }}."
          runbook: docs/monitoring.md#mustersweepfailing
