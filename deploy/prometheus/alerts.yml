# Each job is one service. Series that only the coordinator exports go through `max by (job)`, so
# that an alert keeps its identity when another worker becomes the coordinator.
groups:
  - name: stream-alp-workers
    rules:
      - alert: StreamAlpNoWorkers
        expr: >-
          max by (job) (max_over_time(stream_alp_ready[1d]))
          unless on (job) (stream_alp_ready == 1 and stream_alp_stalled == 0)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has no healthy worker, so nothing is predicted."
          runbook: docs/runbook.md#streamalpnoworkers

      - alert: StreamAlpWorkerDown
        expr: up == 0 and on (job, instance) last_over_time(stream_alp_ready[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} does not respond to scrapes."
          runbook: docs/runbook.md#streamalpworkerdown

      - alert: StreamAlpWorkerStalled
        expr: stream_alp_stalled == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} is up but makes no progress."
          runbook: docs/runbook.md#streamalpworkerstalled

      - alert: StreamAlpModelError
        expr: stream_alp_model_error == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.instance }} cannot build the configured model."
          runbook: docs/runbook.md#streamalpmodelerror

      - alert: StreamAlpInputError
        expr: stream_alp_input_error == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.instance }} cannot decode events, and has paused."
          runbook: docs/runbook.md#streamalpinputerror

      - alert: StreamAlpServerDegraded
        expr: stream_alp_http_degraded == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Server {{ $labels.instance }} predicts, but cannot write to its service."
          runbook: docs/runbook.md#streamalpserverdegraded

      - alert: StreamAlpNoClerk
        expr: sum by (job) (stream_alp_clerk) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has no coordinator, so nothing is requested or learned."
          runbook: docs/runbook.md#streamalpnoclerk

      - alert: StreamAlpFallingBehind
        expr: >-
          sum by (job) (stream_alp_lag_events)
          > 60 * sum by (job) (rate(stream_alp_events_total[5m])) + 100
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} is over a minute behind its events."
          runbook: docs/runbook.md#streamalpfallingbehind

      # Longer than any transaction or rebalance of ours can last.
      - alert: StreamAlpBlocked
        expr: max by (job, topic) (stream_alp_blocked_seconds) > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Readers of the {{ $labels.topic }} topic of {{ $labels.job }} are blocked."
          runbook: docs/runbook.md#streamalpblocked

      - alert: StreamAlpModelStale
        expr: >-
          stream_alp_model_position
          < on (job) group_left max by (job) (stream_alp_journal_position offset 15m)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} has not learned labels from 15 minutes ago."
          runbook: docs/runbook.md#streamalpmodelstale

      - alert: StreamAlpDeadLetters
        expr: >-
          sum by (job) (rate(stream_alp_dead_letters_total[10m]))
          > 0.01 * sum by (job) (rate(stream_alp_events_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} writes over 1 dead letter for every 100 events."
          runbook: docs/runbook.md#streamalpdeadletters

  - name: stream-alp-labels
    rules:
      - alert: StreamAlpLabelsRefused
        expr: >-
          sum by (job) (increase(stream_alp_labels_total{outcome=~"invalid|unknown_.*"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} could not use some labels."
          runbook: docs/runbook.md#streamalplabelsrefused

      # A budget that was lowered leaves the earlier hour above it, which is no fault.
      - alert: StreamAlpOverBudget
        expr: >-
          max by (job) (stream_alp_requests_last_hour)
          > max by (job) (max_over_time(stream_alp_budget_per_hour[65m]))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has asked for more labels than its budget allows."
          runbook: docs/runbook.md#streamalpoverbudget

      - alert: StreamAlpNoAnswers
        expr: >-
          max by (job) (stream_alp_oldest_open_request_age_seconds) > 3600
          unless sum by (job) (increase(stream_alp_label_latency_seconds_count[1h])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No request of {{ $labels.job }} has been answered for an hour."
          runbook: docs/runbook.md#streamalpnoanswers

      - alert: StreamAlpAskingBlocked
        expr: >-
          max by (job) (stream_alp_open_requests) > 0
          and max by (job) (stream_alp_open_requests - stream_alp_open_requests_max) >= 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.job }} is at its limit of open requests."
          runbook: docs/runbook.md#streamalpaskingblocked

  - name: stream-alp-quality
    rules:
      # The square root of a share has about the same sampling error for rare and common classes:
      # at most 0.03 with 300 predictions. 0.15 is a change from 50% to 73%, or from 2% to 8.5%.
      - alert: StreamAlpClassShareChanged
        expr: >-
          abs(
            sqrt(
              sum by (job, class) (increase(stream_alp_class_predictions_total[15m]))
              / on (job) group_left ()
              (sum by (job) (increase(stream_alp_class_predictions_total[15m])) >= 300)
            ) - sqrt(
              sum by (job, class) (increase(stream_alp_class_predictions_total[3h] offset 15m))
              / on (job) group_left ()
              (sum by (job) (increase(stream_alp_class_predictions_total[3h] offset 15m)) >= 300)
            )
          ) > 0.15
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The share of a class in the predictions of {{ $labels.job }} has changed suddenly."
          runbook: docs/runbook.md#streamalpclasssharechanged

      # The whole interval must be under the threshold, so that a few unlucky audits raise no alert.
      # Set the threshold to what your tasks need.
      - alert: StreamAlpAccuracyLow
        expr: max by (job) (stream_alp_accuracy_high) < 0.8
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The accuracy of {{ $labels.job }} is below 80%."
          runbook: docs/runbook.md#streamalpaccuracylow

      - alert: StreamAlpAuditsUnanswered
        expr: max by (job) (stream_alp_audit_coverage) < 0.5
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "The accuracy of {{ $labels.job }} represents under half of its events."
          runbook: docs/runbook.md#streamalpauditsunanswered

      - alert: StreamAlpTeacherUnreliable
        expr: >-
          max by (job, teacher) (stream_alp_teacher_reliability) < 0.6
          and max by (job, teacher) (stream_alp_teacher_votes) >= 50
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A teacher of {{ $labels.job }} is often wrong."
          runbook: docs/runbook.md#streamalpteacherunreliable

      - alert: StreamAlpDrift
        expr: max by (job) (stream_alp_drifts) > max by (job) (stream_alp_drifts offset 1h)
        labels: {severity: info}
        annotations:
          summary: "The models of {{ $labels.job }} detected concept drift."
          runbook: docs/runbook.md#streamalpdrift
