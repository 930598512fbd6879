pools: [{name: a, backends: ["http://a:8000"]}]
aliases:
  a: b
  b: c
  c: b
# error: router.yaml:4: aliases.b: "c" leads back to this alias; point it at a model that a replica serves
