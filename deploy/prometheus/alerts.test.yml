# promtool test rules deploy/prometheus/alerts.test.yml
# In each case the alert is inactive at first, then fires for the job `bad` and never for `good`.
rule_files: [alerts.yml]
tests:
  - name: the last worker disappears; elsewhere one of two does
    interval: 1m
    input_series:
      - {series: 'stream_alp_ready{job="bad",instance="a"}', values: 1x4 stale}
      - {series: 'stream_alp_stalled{job="bad",instance="a"}', values: 0x4 stale}
      - {series: 'stream_alp_ready{job="good",instance="c"}', values: 1x4 stale}
      - {series: 'stream_alp_stalled{job="good",instance="c"}', values: 0x4 stale}
      - {series: 'stream_alp_ready{job="good",instance="d"}', values: 1x20}
      - {series: 'stream_alp_stalled{job="good",instance="d"}', values: 0x20}
    alert_rule_test:
      - {alertname: StreamAlpNoWorkers, eval_time: 6m}
      - alertname: StreamAlpNoWorkers
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations:
              summary: bad has no healthy worker, so nothing is predicted.
              runbook: docs/runbook.md#streamalpnoworkers

  - name: a worker stops responding; so does a target that is no worker
    interval: 1m
    input_series:
      - {series: 'up{job="bad",instance="a"}', values: 1x4 0x20}
      - {series: 'stream_alp_ready{job="bad",instance="a"}', values: 1x4 stale}
      - {series: 'up{job="good",instance="c"}', values: 1x4 0x20}
    alert_rule_test:
      - {alertname: StreamAlpWorkerDown, eval_time: 8m}
      - alertname: StreamAlpWorkerDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: bad, instance: a, severity: warning}
            exp_annotations:
              summary: Worker a does not respond to scrapes.
              runbook: docs/runbook.md#streamalpworkerdown

  - name: one stall lasts and one passes
    interval: 1m
    input_series:
      - {series: 'stream_alp_stalled{job="bad",instance="a"}', values: 0 1x10}
      - {series: 'stream_alp_stalled{job="good",instance="c"}', values: 0 1 0x9}
    alert_rule_test:
      - {alertname: StreamAlpWorkerStalled, eval_time: 2m}
      - alertname: StreamAlpWorkerStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: bad, instance: a, severity: warning}
            exp_annotations:
              summary: Worker a is up but makes no progress.
              runbook: docs/runbook.md#streamalpworkerstalled

  - name: a transaction stays open; elsewhere one times out
    interval: 1m
    input_series:
      - {series: 'stream_alp_blocked_seconds{job="bad",topic="journal"}', values: 0+60x10}
      - {series: 'stream_alp_blocked_seconds{job="good",topic="journal"}', values: 0 15 75 0x8}
    alert_rule_test:
      - {alertname: StreamAlpBlocked, eval_time: 2m}
      - alertname: StreamAlpBlocked
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: bad, topic: journal, severity: critical}
            exp_annotations:
              summary: Readers of the journal topic of bad are blocked.
              runbook: docs/runbook.md#streamalpblocked

  - name: nobody takes over; elsewhere somebody does
    interval: 1m
    input_series:
      - {series: 'stream_alp_clerk{job="bad",instance="a"}', values: 1 0x10}
      - {series: 'stream_alp_clerk{job="bad",instance="b"}', values: 0x11}
      - {series: 'stream_alp_clerk{job="good",instance="c"}', values: 1 0x10}
      - {series: 'stream_alp_clerk{job="good",instance="d"}', values: 0 0 1x9}
    alert_rule_test:
      - {alertname: StreamAlpNoClerk, eval_time: 2m}
      - alertname: StreamAlpNoClerk
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations:
              summary: bad has no coordinator, so nothing is requested or learned.
              runbook: docs/runbook.md#streamalpnoclerk

  - name: the same lag is long for a slow service and short for a fast one
    interval: 1m
    input_series:
      - {series: 'stream_alp_lag_events{job="bad",instance="a"}', values: 5000x20}
      - {series: 'stream_alp_events_total{job="bad",instance="a"}', values: 0+600x20}
      - {series: 'stream_alp_lag_events{job="good",instance="c"}', values: 5000x20}
      - {series: 'stream_alp_events_total{job="good",instance="c"}', values: 0+60000x20}
    alert_rule_test:
      - {alertname: StreamAlpFallingBehind, eval_time: 8m}
      - alertname: StreamAlpFallingBehind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations:
              summary: bad is over a minute behind its events.
              runbook: docs/runbook.md#streamalpfallingbehind

  - name: one worker stops learning while the journal grows
    interval: 1m
    input_series:
      - {series: 'stream_alp_journal_position{job="bad",instance="a"}', values: 0+10x40}
      - {series: 'stream_alp_model_position{job="bad",instance="a"}', values: 0+10x5 50x35}
      - {series: 'stream_alp_journal_position{job="bad",instance="b"}', values: 0+10x40}
      - {series: 'stream_alp_model_position{job="bad",instance="b"}', values: 0+10x40}
    alert_rule_test:
      - {alertname: StreamAlpModelStale, eval_time: 20m}
      - alertname: StreamAlpModelStale
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, instance: a, severity: warning}
            exp_annotations:
              summary: Worker a has not learned labels from 15 minutes ago.
              runbook: docs/runbook.md#streamalpmodelstale

  - name: a worker cannot build its model; elsewhere one is repaired at once
    interval: 1m
    input_series:
      - {series: 'stream_alp_model_error{job="bad",instance="a"}', values: 0x4 1x10}
      - {series: 'stream_alp_model_error{job="good",instance="c"}', values: 0x8 1 0x5}
    alert_rule_test:
      - {alertname: StreamAlpModelError, eval_time: 6m}
      - alertname: StreamAlpModelError
        eval_time: 9m
        exp_alerts:
          - exp_labels: {job: bad, instance: a, severity: critical}
            exp_annotations:
              summary: Worker a cannot build the configured model.
              runbook: docs/runbook.md#streamalpmodelerror

  - name: 5% of records are dead letters; elsewhere 0.1%
    interval: 1m
    input_series:
      - {series: 'stream_alp_dead_letters_total{job="bad",instance="a",reason="malformed"}', values: 0+50x30}
      - {series: 'stream_alp_events_total{job="bad",instance="a"}', values: 0+1000x30}
      - {series: 'stream_alp_dead_letters_total{job="good",instance="c",reason="malformed"}', values: 0+1x30}
      - {series: 'stream_alp_events_total{job="good",instance="c"}', values: 0+1000x30}
    alert_rule_test:
      - {alertname: StreamAlpDeadLetters, eval_time: 10m}
      - alertname: StreamAlpDeadLetters
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: bad writes over 1 dead letter for every 100 events.
              runbook: docs/runbook.md#streamalpdeadletters

  - name: a label names an unknown class; elsewhere labels are late
    interval: 1m
    input_series:
      - {series: 'stream_alp_labels_total{job="bad",instance="a",outcome="unknown_class"}', values: 0x5 1x10}
      - {series: 'stream_alp_labels_total{job="good",instance="c",outcome="late"}', values: 0+1x16}
    alert_rule_test:
      - {alertname: StreamAlpLabelsRefused, eval_time: 4m}
      - alertname: StreamAlpLabelsRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: bad could not use some labels.
              runbook: docs/runbook.md#streamalplabelsrefused

  - name: the cap is exceeded; elsewhere it is lowered
    interval: 1m
    input_series:
      - {series: 'stream_alp_requests_last_hour{job="bad",instance="a"}', values: 600x5 601x10}
      - {series: 'stream_alp_budget_per_hour{job="bad",instance="a"}', values: 600x16}
      - {series: 'stream_alp_requests_last_hour{job="good",instance="c"}', values: 600x16}
      - {series: 'stream_alp_budget_per_hour{job="good",instance="c"}', values: 600x5 100x10}
    alert_rule_test:
      - {alertname: StreamAlpOverBudget, eval_time: 4m}
      - alertname: StreamAlpOverBudget
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations:
              summary: bad has asked for more labels than its budget allows.
              runbook: docs/runbook.md#streamalpoverbudget

  - name: nobody answers; elsewhere only the oldest request waits
    interval: 1m
    input_series:
      - {series: 'stream_alp_oldest_open_request_age_seconds{job="bad",instance="a"}', values: 0+60x90}
      - {series: 'stream_alp_label_latency_seconds_count{job="bad",instance="a"}', values: 7x90}
      - {series: 'stream_alp_oldest_open_request_age_seconds{job="good",instance="c"}', values: 0+60x90}
      - {series: 'stream_alp_label_latency_seconds_count{job="good",instance="c"}', values: 0+1x90}
    alert_rule_test:
      - {alertname: StreamAlpNoAnswers, eval_time: 59m}
      - alertname: StreamAlpNoAnswers
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: No request of bad has been answered for an hour.
              runbook: docs/runbook.md#streamalpnoanswers

  - name: the limit is reached; elsewhere it is near
    interval: 1m
    input_series:
      - {series: 'stream_alp_open_requests{job="bad",instance="a"}', values: 100x70}
      - {series: 'stream_alp_open_requests_max{job="bad",instance="a"}', values: 100x70}
      - {series: 'stream_alp_open_requests{job="good",instance="c"}', values: 99x70}
      - {series: 'stream_alp_open_requests_max{job="good",instance="c"}', values: 100x70}
    alert_rule_test:
      - {alertname: StreamAlpAskingBlocked, eval_time: 30m}
      - alertname: StreamAlpAskingBlocked
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: bad, severity: info}
            exp_annotations:
              summary: bad is at its limit of open requests.
              runbook: docs/runbook.md#streamalpaskingblocked

  - name: accuracy stays low through a change of coordinator; elsewhere it is unknown
    interval: 1m
    input_series:
      - {series: 'stream_alp_accuracy_high{job="bad",instance="a"}', values: 0.7x19 stale}
      - {series: 'stream_alp_accuracy_high{job="bad",instance="b"}', values: _x20 0.7x20}
      - {series: 'stream_alp_accuracy_high{job="good",instance="c"}', values: 1x40}
    alert_rule_test:
      - {alertname: StreamAlpAccuracyLow, eval_time: 25m}
      - alertname: StreamAlpAccuracyLow
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: The accuracy of bad is below 80%.
              runbook: docs/runbook.md#streamalpaccuracylow

  - name: most audits get no answer; elsewhere few
    interval: 1m
    input_series:
      - {series: 'stream_alp_audit_coverage{job="bad",instance="a"}', values: 0.2x400}
      - {series: 'stream_alp_audit_coverage{job="good",instance="c"}', values: 0.9x400}
    alert_rule_test:
      - {alertname: StreamAlpAuditsUnanswered, eval_time: 5h}
      - alertname: StreamAlpAuditsUnanswered
        eval_time: 370m
        exp_alerts:
          - exp_labels: {job: bad, severity: info}
            exp_annotations:
              summary: The accuracy of bad represents under half of its events.
              runbook: docs/runbook.md#streamalpauditsunanswered

  - name: one teacher is often wrong; another has hardly begun
    interval: 1m
    input_series:
      - {series: 'stream_alp_teacher_reliability{job="bad",instance="a",teacher="one"}', values: 0.5x70}
      - {series: 'stream_alp_teacher_votes{job="bad",instance="a",teacher="one"}', values: 200x70}
      - {series: 'stream_alp_teacher_reliability{job="bad",instance="a",teacher="two"}', values: 0.5x70}
      - {series: 'stream_alp_teacher_votes{job="bad",instance="a",teacher="two"}', values: 5x70}
    alert_rule_test:
      - {alertname: StreamAlpTeacherUnreliable, eval_time: 30m}
      - alertname: StreamAlpTeacherUnreliable
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: bad, teacher: one, severity: warning}
            exp_annotations:
              summary: A teacher of bad is often wrong.
              runbook: docs/runbook.md#streamalpteacherunreliable

  - name: a new drift; elsewhere a new coordinator reports the old ones
    interval: 1m
    input_series:
      - {series: 'stream_alp_drifts{job="bad",instance="a"}', values: 2x70 3x20}
      - {series: 'stream_alp_drifts{job="good",instance="c"}', values: 2x70 stale}
      - {series: 'stream_alp_drifts{job="good",instance="d"}', values: _x71 2x20}
    alert_rule_test:
      - {alertname: StreamAlpDrift, eval_time: 65m}
      - alertname: StreamAlpDrift
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: bad, severity: info}
            exp_annotations:
              summary: The models of bad detected concept drift.
              runbook: docs/runbook.md#streamalpdrift

  - name: the schema registry stays away; elsewhere it returns
    interval: 1m
    input_series:
      - {series: 'stream_alp_input_error{job="bad",instance="a"}', values: 0 1x10}
      - {series: 'stream_alp_input_error{job="good",instance="c"}', values: 0 1 1 0x8}
    alert_rule_test:
      - {alertname: StreamAlpInputError, eval_time: 3m}
      - alertname: StreamAlpInputError
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: bad, instance: a, severity: critical}
            exp_annotations:
              summary: Worker a cannot decode events, and has paused.
              runbook: docs/runbook.md#streamalpinputerror

  - name: everything becomes spam; elsewhere a worker restarts and traffic grows tenfold
    interval: 1m
    input_series:
      - {series: 'stream_alp_class_predictions_total{job="bad",instance="a",class="ham"}', values: 0+870x240 208800x240}
      - {series: 'stream_alp_class_predictions_total{job="bad",instance="a",class="spam"}', values: 0+130x240 32200+1000x240}
      - {series: 'stream_alp_class_predictions_total{job="good",instance="c",class="ham"}', values: 0+870x240 0+8700x240}
      - {series: 'stream_alp_class_predictions_total{job="good",instance="c",class="spam"}', values: 0+130x240 0+1300x240}
    alert_rule_test:
      - {alertname: StreamAlpClassShareChanged, eval_time: 240m}
      - alertname: StreamAlpClassShareChanged
        eval_time: 248m
        exp_alerts:
          - exp_labels: {job: bad, class: ham, severity: warning}
            exp_annotations:
              summary: The share of a class in the predictions of bad has changed suddenly.
              runbook: docs/runbook.md#streamalpclasssharechanged
          - exp_labels: {job: bad, class: spam, severity: warning}
            exp_annotations:
              summary: The share of a class in the predictions of bad has changed suddenly.
              runbook: docs/runbook.md#streamalpclasssharechanged
      - {alertname: StreamAlpClassShareChanged, eval_time: 470m}

  - name: a rare class vanishes; elsewhere shares move a little, or there are few events
    interval: 1m
    input_series:
      - {series: 'stream_alp_class_predictions_total{job="bad",instance="a",class="ham"}', values: 0+950x240 229000+1000x30}
      - {series: 'stream_alp_class_predictions_total{job="bad",instance="a",class="spam"}', values: 0+50x240 12000x30}
      - {series: 'stream_alp_class_predictions_total{job="good",instance="c",class="ham"}', values: 0+500x240 120600+600x30}
      - {series: 'stream_alp_class_predictions_total{job="good",instance="c",class="spam"}', values: 0+500x240 120400+400x30}
      - {series: 'stream_alp_class_predictions_total{job="quiet",instance="d",class="ham"}', values: 0+10x240 2400x30}
      - {series: 'stream_alp_class_predictions_total{job="quiet",instance="d",class="spam"}', values: 0x240 10+10x30}
    alert_rule_test:
      - alertname: StreamAlpClassShareChanged
        eval_time: 260m
        exp_alerts:
          - exp_labels: {job: bad, class: spam, severity: warning}
            exp_annotations:
              summary: The share of a class in the predictions of bad has changed suddenly.
              runbook: docs/runbook.md#streamalpclasssharechanged

  - name: a server's writes keep failing; elsewhere a broker restarts
    interval: 1m
    input_series:
      - {series: 'stream_alp_http_degraded{job="bad",instance="a"}', values: 0 1x10}
      - {series: 'stream_alp_http_degraded{job="good",instance="c"}', values: 0 1 1 0x8}
    alert_rule_test:
      - {alertname: StreamAlpServerDegraded, eval_time: 4m}
      - alertname: StreamAlpServerDegraded
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: bad, instance: a, severity: warning}
            exp_annotations:
              summary: Server a predicts, but cannot write to its service.
              runbook: docs/runbook.md#streamalpserverdegraded
