# Alerts for the nodes that Prometheus scrapes, at devd's --metrics address, as the job "devd".
groups:
  - name: devd
    rules:
      - alert: DevdDown
        expr: up{job="devd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "devd on {{ $labels.instance }} does not answer: see its log"

      - alert: DevdNotReady
        expr: devd_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "devd on {{ $labels.instance }} serves no device: run devctl doctor"

      - alert: DevdRestarting
        expr: changes(devd_start_time_seconds[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "devd on {{ $labels.instance }} keeps restarting: see its log"

      - alert: DevdDeviceDown
        expr: devd_device_up == 0 and ignoring (device) devd_ready == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is down: run devctl doctor"

      - alert: DevdDeviceFaulting
        expr: increase(devd_device_restarts_total[15m]) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} keeps failing: devctl info gives the last fault"

      - alert: DevdDeviceMemoryFull
        expr: devd_device_memory_used_bytes / (devd_device_memory_limit_bytes > 0) > 0.95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is nearly full: devctl top shows who holds it"

      - alert: DevdSessionsFull
        expr: devd_sessions / devd_sessions_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit of sessions: devctl top shows whose they are"

      - alert: DevdConnectionsFull
        expr: devd_connections / devd_connections_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit of connections: raise --max-connections"

      - alert: DevdRefusingClients
        expr: rate(devd_refused_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing clients ({{ $labels.reason }}): its log names them"

      - alert: DevdStoreFull
        expr: devd_store_used_bytes / (devd_store_limit_bytes > 0) > 0.95
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "The module store of {{ $labels.instance }} is nearly full: drop modules, or raise --store-size"

      - alert: DevdStoreDamaged
        expr: increase(devd_store_damaged_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The module store of {{ $labels.instance }} held damaged data: check its disk"
