pools: [{file: a.txt, dns: "a:1"}]
# error: router.yaml:1: pools[0]: has file and dns; a pool takes its replicas from one source
