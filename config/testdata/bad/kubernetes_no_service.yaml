pools: [{kubernetes: {namespace: a}}]
# error: router.yaml:1: pools[0].kubernetes.service: is missing; name the Service that selects the replicas
