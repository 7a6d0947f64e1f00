# Prometheus rules. docs/operations.md says what to do for each.
groups:
  - name: retigon
    rules:
      - alert: RetigonDown
        expr: absent(retigon_problems) or min(retigon_role_up) == 0
        for: 3m
        annotations: { summary: "The node, its database or one of its roles is not running." }
      - alert: RetigonStalled
        expr: max by (step) (retigon_stalled_seconds{step!="delivery"}) > 60
        annotations: { summary: "The {{ $labels.step }} step has work waiting, and has finished none for a minute." }
      - alert: RetigonGradingSlow
        expr: max(retigon_oldest_wait_seconds{step="grading"}) > 600
        annotations: { summary: "A photograph has waited ten minutes to be graded." }
      - alert: RetigonDestinationDown
        expr: min by (destination) (retigon_destination_up) == 0
        for: 10m
        annotations: { summary: "{{ $labels.destination }} is down, or refuses results." }
      - alert: RetigonFailures
        expr: max(retigon_failed_cases) > 0
        annotations: { summary: "Grading, building or delivery has failed, and needs a requeue." }
      - alert: RetigonHeld
        expr: max(retigon_held_cases) > 0
        for: 15m
        annotations: { summary: "A verdict waits until a person says whose eye it is." }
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
