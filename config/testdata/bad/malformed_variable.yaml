pools: [{name: a, backends: ["http://a:8000"]}]
admin:
  token: ${hunter2:-x}
# error: router.yaml:3: admin.token: has a malformed variable; write ${NAME}, or $${ for the characters "${"
