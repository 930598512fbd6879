pools: [{name: a, backends: ["http://a:8000"]}]
limits: {body: big}
# error: router.yaml:2: limits.body: "big" must be a size, such as 512KiB, 64MiB or 1GiB
