pools: [{name: a, backends: ["http://a:8000"]}]
cluster: {valkey: "valkey:6379"}
# error: router.yaml:2: cluster.valkey: must be a URL such as "valkey://:PASSWORD@host:6379/0", with any special character of the password percent-encoded
