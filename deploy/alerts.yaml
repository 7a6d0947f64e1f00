# Prometheus rules. docs/operations.md says what to do for each.
groups:
  - name: retigon
    rules:
      - alert: RetigonDown
        expr: absent(retigon_problems) or min(retigon_role_up) == 0
        for: 3m
        annotations: { summary: "The node, its database or one of its roles is not running." }
      - alert: RetigonGradingSlow
        expr: max(retigon_oldest_wait_seconds{step="grading"}) > 600
        annotations: { summary: "A photograph has waited ten minutes to be graded." }
      - alert: RetigonDestinationDown
        expr: min by (destination) (retigon_destination_up) == 0
        for: 10m
        annotations: { summary: "Results are waiting for {{ $labels.destination }}." }
      - alert: RetigonFailures
        expr: max(retigon_cases{state="failed"}) > 0 or max(retigon_deliveries{state="failed"}) > 0
        annotations: { summary: "Grading or delivery has failed, and needs a requeue." }
      - alert: RetigonDiskLow
        expr: retigon_disk_free_bytes < 2 * retigon_disk_reserve_bytes
        for: 5m
        annotations: { summary: "Photographs will soon be refused." }
      - alert: RetigonOverdue
        expr: max by (step) (retigon_overdue) > 0
        annotations: { summary: "A {{ $labels.step }} has waited too long." }
      - alert: RetigonDrift
        expr: max by (camera) (retigon_camera_drift) > 0
        for: 1h
        annotations: { summary: "The results of {{ $labels.camera }} have changed, or it has fallen silent." }
      - alert: RetigonNeedsAttention
        expr: max(retigon_problems) > 0
        for: 1h
        annotations: { summary: "retigon status has something for a person." }
