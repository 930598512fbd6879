pools: [{name: a, backends: ["http://a:8000"]}]
aliases: {a: a}
# error: router.yaml:2: aliases.a: "a" leads back to this alias; point it at a model that a replica serves
