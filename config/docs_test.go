package config_test

import (
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/config"
)

func TestDocsAreTrue(t *testing.T) {
	page := read(t, "../docs/configuration.md")
	_, example, _ := strings.Cut(page, "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	if c := parse(t, example, environment("VLLM_API_KEY", "k")); len(c.Pools) != 2 {
		t.Errorf("the example gives %+v", c)
	}

	overrides, want := environment(), config.Default()
	overrides.Backends = []string{"http://a"}
	want.Pools = []config.Pool{{Backends: overrides.Backends}}
	rows := regexp.MustCompile("(?m)^\\| `([a-z0-9_.]+)` \\| `([^`]+)` \\|").FindAllStringSubmatch(page, -1)
	if len(rows) == 0 {
		t.Fatal("no default is documented")
	}
	for _, row := range rows {
		text := strings.ReplaceAll(row[1], ".", ": {") + ": " + row[2] + strings.Repeat("}", strings.Count(row[1], "."))
		if !reflect.DeepEqual(parse(t, text, overrides), want) {
			t.Errorf("%s is not the default", text)
		}
	}
}
