pools: [{name: a, backends: ["http://a:8000"]}]
version: 2
# error: router.yaml:2: version: "2" is not a version that this router reads; the only one is 1
