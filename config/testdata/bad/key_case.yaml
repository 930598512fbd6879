pools: [{name: a, backends: ["http://a:8000"]}]
Listen: :80
# error: router.yaml:2: Listen: unknown key; did you mean "listen"?
