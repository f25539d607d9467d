# For `promtool test rules`. Each alert fires for the instance "bad", and for no other.
rule_files: [../../deploy/prometheus/devd.rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="bad", job="devd"}', values: 0x9}
      - {series: 'up{instance="fine", job="devd"}', values: 1 1 0 1}
      - {series: 'up{instance="other", job="other"}', values: 0x9}
    alert_rule_test:
      - alertname: DevdDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, job: devd}
            exp_annotations:
              summary: "devd on bad does not answer: see its log"

  - interval: 1m
    input_series:
      - {series: 'devd_ready{instance="bad"}', values: 0x9}
      - {series: 'devd_ready{instance="fine"}', values: 0 0 0 1x9}
    alert_rule_test:
      - alertname: DevdNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: "devd on bad serves no device: run devctl doctor"

  - interval: 1m
    input_series:
      - {series: 'devd_start_time_seconds{instance="bad"}', values: 1+1x4}
      - {series: 'devd_start_time_seconds{instance="fine"}', values: 1 1 2x3}
    alert_rule_test:
      - alertname: DevdRestarting
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: "devd on bad keeps restarting: see its log"

  - interval: 1m
    input_series:
      - {series: 'devd_device_up{instance="bad", device="hip:0"}', values: 0x9}
      - {series: 'devd_ready{instance="bad"}', values: 1x9}
      - {series: 'devd_device_up{instance="bad", device="hip:1"}', values: 1x9}
      - {series: 'devd_device_up{instance="unready", device="hip:0"}', values: 0x9}
      - {series: 'devd_ready{instance="unready"}', values: 0x9}
    alert_rule_test:
      - alertname: DevdDeviceDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, device: "hip:0"}
            exp_annotations:
              summary: "hip:0 on bad is down: run devctl doctor"

  - interval: 1m
    input_series:
      - {series: 'devd_device_restarts_total{instance="bad", device="hip:0"}', values: 0x5 1 2 3x9}
      - {series: 'devd_device_restarts_total{instance="fine", device="hip:0"}', values: 7x5 8 9x9}
    alert_rule_test:
      - alertname: DevdDeviceFaulting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, device: "hip:0"}
            exp_annotations:
              summary: "hip:0 on bad keeps failing: devctl info gives the last fault"

  - interval: 1m
    input_series:
      - {series: 'devd_device_memory_used_bytes{instance="bad", device="hip:0"}', values: 96x20}
      - {series: 'devd_device_memory_limit_bytes{instance="bad", device="hip:0"}', values: 100x20}
      - {series: 'devd_device_memory_used_bytes{instance="fine", device="hip:0"}', values: 94x20}
      - {series: 'devd_device_memory_limit_bytes{instance="fine", device="hip:0"}', values: 100x20}
    alert_rule_test:
      - alertname: DevdDeviceMemoryFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, device: "hip:0"}
            exp_annotations:
              summary: "hip:0 on bad is nearly full: devctl top shows who holds it"

  - interval: 1m
    input_series:
      - {series: 'devd_sessions{instance="bad"}', values: 91x9}
      - {series: 'devd_sessions_limit{instance="bad"}', values: 100x9}
      - {series: 'devd_sessions{instance="fine"}', values: 89x9}
      - {series: 'devd_sessions_limit{instance="fine"}', values: 100x9}
    alert_rule_test:
      - alertname: DevdSessionsFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: "bad is near its limit of sessions: devctl top shows whose they are"

  - interval: 1m
    input_series:
      - {series: 'devd_connections{instance="bad"}', values: 91x9}
      - {series: 'devd_connections_limit{instance="bad"}', values: 100x9}
      - {series: 'devd_connections{instance="fine"}', values: 89x9}
      - {series: 'devd_connections_limit{instance="fine"}', values: 100x9}
    alert_rule_test:
      - alertname: DevdConnectionsFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: "bad is near its limit of connections: raise --max-connections"

  - interval: 1m
    input_series:
      - {series: 'devd_refused_total{instance="bad", reason="key"}', values: 0+10x20}
      - {series: 'devd_refused_total{instance="fine", reason="key"}', values: 0+1x20}
    alert_rule_test:
      - alertname: DevdRefusingClients
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, reason: key}
            exp_annotations:
              summary: "bad keeps refusing clients (key): its log names them"

  - interval: 1m
    input_series:
      - {series: 'devd_store_used_bytes{instance="bad"}', values: 96x40}
      - {series: 'devd_store_limit_bytes{instance="bad"}', values: 100x40}
      - {series: 'devd_store_used_bytes{instance="unlimited"}', values: 96x40}
      - {series: 'devd_store_limit_bytes{instance="unlimited"}', values: 0x40}
    alert_rule_test:
      - alertname: DevdStoreFull
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: info, instance: bad}
            exp_annotations:
              summary: "The module store of bad is nearly full: drop modules, or raise --store-size"

  - interval: 1m
    input_series:
      - {series: 'devd_store_damaged_total{instance="bad"}', values: 0 0 1x5}
      - {series: 'devd_store_damaged_total{instance="fine"}', values: 3x9}
    alert_rule_test:
      - alertname: DevdStoreDamaged
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: "The module store of bad held damaged data: check its disk"
