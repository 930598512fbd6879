pools: [{name: a, file: a.txt}, {name: b, file: a.txt}]
# error: router.yaml:1: pools[1].file: is also the source of pools[0]; a replica belongs to one pool
