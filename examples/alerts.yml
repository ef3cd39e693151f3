# Prometheus alert rules for Icewright's /metrics, which the config key http_listen turns on.
# Servers that share a state database report the same value for a table, so the rules group by table.
# A table's failures in a row are those of its operation that has the most.
groups:
  - name: icewright
    rules:
      - alert: IcewrightTableFailing
        expr: max by (table) (icewright_table_failures_in_a_row) >= 3
        labels:
          severity: warning
        annotations:
          summary: "Maintenance of {{ $labels.table }} has failed {{ $value }} times in a row"
          description: "The column last_error of system.policies says why."

      # A policy with orphan removal runs daily, even on a table that has not changed.
      # Leave out by their label the tables whose policy is disabled or has no orphan removal.
      - alert: IcewrightTableNotMaintained
        expr: time() - max by (table) (icewright_table_last_success_timestamp_seconds) > 2 * 86400
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.table }} has not been maintained for two days"

      - alert: IcewrightSchedulerStalled
        expr: time() - max(icewright_scheduler_last_pass_timestamp_seconds) > 3600 and max(icewright_optimization_enabled) == 1
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "Policies are on, but no server has looked for due work in the last hour"
