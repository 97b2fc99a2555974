# For `promtool test rules`. Each alert is silent through half an hour of health, and fires in the trouble that follows.
rule_files: [../../helm/muster/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'muster_role{role="feeder"}', values: 1x30 stale}
      - {series: 'muster_role{role="api"}', values: 1x70}
    alert_rule_test:
      - {eval_time: 29m, alertname: MusterRoleMissing}
      - eval_time: 60m
        alertname: MusterRoleMissing
        exp_alerts:
          - exp_labels: {severity: critical, role: feeder}
            exp_annotations:
              summary: "No feeder is running."
              runbook: docs/monitoring.md#musterrolemissing
  - interval: 1m
    input_series:
      - {series: 'muster_contacts_failed_total', values: 0+1x30 40+10x40}
      - {series: 'muster_http_request_duration_seconds_count{route="/scheduler", status="200"}', values: 0+100x70}
    alert_rule_test:
      - {eval_time: 29m, alertname: MusterContactsFailing}
      - eval_time: 60m
        alertname: MusterContactsFailing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Over 5 % of contacts reach no working scheduler."
              runbook: docs/monitoring.md#mustercontactsfailing
  - interval: 1m
    input_series:
      - {series: 'muster_http_request_duration_seconds_count{route="/file_upload_handler", status="503"}', values: 0+1x30 40+10x40}
      - {series: 'muster_http_request_duration_seconds_count{route="/file_upload_handler", status="200"}', values: 0+100x70}
    alert_rule_test:
      - {eval_time: 29m, alertname: MusterTransfersFailing}
      - eval_time: 60m
        alertname: MusterTransfersFailing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Over 5 % of transfers are told to try later."
              runbook: docs/monitoring.md#mustertransfersfailing
  - interval: 1m
    input_series:
      - {series: 'muster_empty_replies_total{reason="unavailable"}', values: 0x30 1+1x40}
      - {series: 'muster_empty_replies_total{reason="no_jobs"}', values: 0+9x70}
    alert_rule_test:
      - {eval_time: 29m, alertname: MusterCacheDown}
      - eval_time: 60m
        alertname: MusterCacheDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Hosts get no work because Redis or the feeder is down."
              runbook: docs/monitoring.md#mustercachedown
  - interval: 1m
    input_series:
      - {series: 'muster_requests_shed_total{kind="contact"}', values: 0x30 1+1x40}
    alert_rule_test:
      - {eval_time: 29m, alertname: MusterShedding}
      - eval_time: 60m
        alertname: MusterShedding
        exp_alerts:
          - exp_labels: {severity: warning, kind: contact}
            exp_annotations:
              summary: "Requests are turned away: contact."
              runbook: docs/monitoring.md#mustershedding
  - interval: 1m
    input_series:
      - {series: 'muster_http_request_duration_seconds_bucket{route="/scheduler", le="2.5"}', values: 0+100x30 3090+90x40}
      - {series: 'muster_http_request_duration_seconds_bucket{route="/scheduler", le="10"}', values: 0+100x70}
      - {series: 'muster_http_request_duration_seconds_bucket{route="/scheduler", le="+Inf"}', values: 0+100x70}
    alert_rule_test:
      - {eval_time: 29m, alertname: MusterContactsSlow}
      - eval_time: 60m
        alertname: MusterContactsSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "One contact in a hundred takes over 2.5 seconds."
              runbook: docs/monitoring.md#mustercontactsslow
  - interval: 1m
    input_series:
      - {series: 'muster_backlog_age_seconds{stage="credit"}', values: 2x30 60+60x40}
      - {series: 'muster_backlog_age_seconds{stage="admission"}', values: 5000x70}
    alert_rule_test:
      - {eval_time: 29m, alertname: MusterBacklogOld}
      - eval_time: 60m
        alertname: MusterBacklogOld
        exp_alerts:
          - exp_labels: {severity: warning, stage: credit}
            exp_annotations:
              summary: "Work has waited over 15 minutes for credit."
              runbook: docs/monitoring.md#musterbacklogold
  - interval: 1m
    input_series:
      - {series: 'muster_jobs{state="parked"}', values: 0x30 1x40}
      - {series: 'muster_jobs{state="done"}', values: 9x70}
    alert_rule_test:
      - {eval_time: 29m, alertname: MusterJobsParked}
      - eval_time: 60m
        alertname: MusterJobsParked
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A validator or assimilator keeps failing on some jobs."
              runbook: docs/monitoring.md#musterjobsparked
  - interval: 1m
    input_series:
      - {series: 'muster_sweep_failures_total{sweep="purge old batches"}', values: 0x30 1+1x40}
    alert_rule_test:
      - {eval_time: 29m, alertname: MusterSweepFailing}
      - eval_time: 60m
        alertname: MusterSweepFailing
        exp_alerts:
          - exp_labels: {severity: warning, sweep: purge old batches}
            exp_annotations:
              summary: "Muster cannot purge old batches."
              runbook: docs/monitoring.md#mustersweepfailing
