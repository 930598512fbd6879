package config_test

import (
	"fmt"

	"github.com/kvrouter/kvrouter/config"
)

func ExampleParse() {
	noVariables := config.Overrides{LookupEnv: func(string) (string, bool) { return "", false }}
	c, err := config.Parse("router.yaml", []byte(`pools: [{backends: ["http://gpu-1:8000/v1"], api_key: sesame}]`), noVariables)
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(c.Pools[0].Backends, c.Pools[0].APIKey, c.Routing.Policy)
	// Output: [http://gpu-1:8000] <hidden> cost
}
