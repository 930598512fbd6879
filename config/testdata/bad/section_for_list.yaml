pools:
  name: a
# error: router.yaml:1: pools: must be a list; begin each entry with "- "
