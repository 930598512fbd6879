pools: [{kubernetes: {service: a, port: 80000}}]
# error: router.yaml:1: pools[0].kubernetes.port: "80000" must be a port's name, or a number from 1 to 65535
