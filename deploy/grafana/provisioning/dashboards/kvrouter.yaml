apiVersion: 1
providers:
  - name: kvrouter
    folder: kvrouter
    type: file
    options:
      path: /var/lib/grafana/dashboards/kvrouter
