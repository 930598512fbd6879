pools: [{name: a, backends: ["http://a:8000"]}]
listen: [a]
# error: router.yaml:2: listen: must be a single value, not a list or a section
