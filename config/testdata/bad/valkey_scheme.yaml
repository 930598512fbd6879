pools: [{name: a, backends: ["http://a:8000"]}]
cluster: {valkey: "http://valkey:6379"}
# error: router.yaml:2: cluster.valkey: must begin with valkey:// or redis://, or for TLS with valkeys:// or rediss://
