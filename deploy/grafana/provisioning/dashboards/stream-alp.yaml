apiVersion: 1
providers:
  - name: stream-alp
    type: file
    options:
      path: /etc/grafana/dashboards
