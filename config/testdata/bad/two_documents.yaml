pools: [{name: a, backends: ["http://a:8000"]}]
---
listen: :80
# error: router.yaml:3: a second YAML document begins; remove the "---" before it
