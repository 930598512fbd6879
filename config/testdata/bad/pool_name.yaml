pools: [{name: "a\r\nb", backends: ["http://a"]}]
# error: router.yaml:1: pools[0].name: "a\r\nb" has a control character
