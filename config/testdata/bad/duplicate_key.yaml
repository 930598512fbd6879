pools: [{name: a, backends: ["http://a:8000"]}]
listen: :80
listen: :81
# error: router.yaml:3: listen: is already set on line 2; keep one
