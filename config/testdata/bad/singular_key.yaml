pools: [{name: a, backends: ["http://a:8000"]}]
alias: {chat: llama}
# error: router.yaml:2: alias: unknown key; did you mean "aliases"?
