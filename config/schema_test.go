package config_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"

	"github.com/kvrouter/kvrouter/config"
)

// schemaKeys lists the keys under a path such as "pools[].tls.", by asking the parser what it would take in place of a wrong one.
func schemaKeys(path string) (keys []string) {
	text := "{zzzzzz: 1}"
	for steps := strings.Split(path, "."); len(steps) > 1; steps = steps[:len(steps)-1] {
		name, isList := strings.CutSuffix(steps[len(steps)-2], "[]")
		if isList {
			text = "[" + text + "]"
		}
		text = "{" + name + ": " + text + "}"
	}
	_, err := config.Parse("router.yaml", []byte(text), environment())
	_, known, isSection := strings.Cut(fmt.Sprint(err), "unknown key; use one of: ")
	if !isSection {
		return nil
	}
	for name := range strings.SplitSeq(known, ", ") {
		inner := append(schemaKeys(path+name+"."), schemaKeys(path+name+"[].")...)
		keys = append(keys, inner...)
		if len(inner) == 0 {
			keys = append(keys, path+name)
		}
	}
	return keys
}

func TestTheFixtureAndTheDocsHaveEveryKey(t *testing.T) {
	page, keys := read(t, "../docs/configuration.md"), schemaKeys("")
	if len(keys) < 50 {
		t.Fatalf("only these keys were found: %v", keys)
	}
	used := map[string]bool{}
	samples, _ := filepath.Glob("testdata/*.yaml")
	for _, path := range samples {
		var document any
		if err := yaml.Unmarshal([]byte(read(t, path)), &document); err != nil {
			t.Fatal(err)
		}
		noteKeys(used, "", document)
	}
	for _, key := range keys {
		if !used["."+key] {
			t.Errorf("no sample in testdata has %s", key)
		}
		if !strings.Contains(page, "| `"+key+"`") && !strings.Contains(page, ", `"+key+"`") {
			t.Errorf("docs/configuration.md has no row for %s", key)
		}
	}
}

// noteKeys takes YAML without a schema, hence any.
func noteKeys(used map[string]bool, path string, value any) {
	used[path] = true
	switch value := value.(type) {
	case map[string]any:
		for name, inner := range value {
			noteKeys(used, path+"."+name, inner)
		}
	case []any:
		for _, inner := range value {
			noteKeys(used, path+"[]", inner)
		}
	}
}
