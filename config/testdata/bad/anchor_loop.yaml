pools: [{name: a, backends: ["http://a:8000"]}]
admin: &a
  <<: *a
# error: router.yaml:2: admin: anchors refer to each other without end
