pools: [{kubernetes: llama.prod.svc}]
# error: router.yaml:1: pools[0].kubernetes.service: "llama.prod.svc" must be a Service's name alone, in lower case; namespace and port have keys of their own
