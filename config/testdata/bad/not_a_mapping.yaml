hunter2
# error: router.yaml: the top level: must be a section of "key: value" lines, with a space after each colon
