pools: [{name: a, backends: ["http://a:8000"]}]
cluster: {valkey: "valkeys://valkey?skip_verify&password=hunter2"}
# error: router.yaml:2: cluster.valkey: takes no options; in a password, write ? as %3F and # as %23
