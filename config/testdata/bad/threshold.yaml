pools: [{name: a, backends: ["http://a:8000"]}]
routing: {fp8_min_tokens: 7k}
# error: router.yaml:2: routing.fp8_min_tokens: "7k" must be auto or a number of tokens in plain digits, such as 7000
