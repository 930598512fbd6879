apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 15s # the scrape interval
      # To follow an exemplar to its trace, name your tracing data source:
      # exemplarTraceIdDestinations: [{name: trace_id, datasourceUid: tempo}]
