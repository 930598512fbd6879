package sim

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func saved(t *testing.T, m Model) string {
	t.Helper()
	var text strings.Builder
	if err := m.Save(&text); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestProfileFileSurvivesAnEditor(t *testing.T) {
	path := filepath.Join(t.TempDir(), "profile.json")
	if err := os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(saved(t, GPTOSS()), "\n", "\r\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	if m, err := LoadModel(path); err != nil || m != GPTOSS() {
		t.Errorf("got %+v, %v", m, err)
	}
}

func TestBadProfileNamesTheCause(t *testing.T) {
	for _, c := range [][3]string{
		{`"version": 1`, `"version": 2, "new": 0`, "version is 2"},
		{`"version": 1`, `"version": 1, "kind": "calibrate"`, "--save-profile"},
		{`"step_ms": 6.44`, `"step_ms": -1`, "bf16: step_ms"},
		{`"step_ms": 6.44`, `"step": 6.44`, `unknown field "step"`},
		{`"step_ms": 6.44`, `"step_ms": 6,44`, "line 5"},
		{`880000`, `100`, "fp8: kv_tokens (100)"},
	} {
		_, err := readModel(strings.NewReader(strings.Replace(saved(t, Llama()), c[0], c[1], 1)))
		if err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s: %v", c[1], err)
		}
	}
	if _, err := LoadModel("llama"); err == nil || !strings.Contains(err.Error(), "llama-3.1-8b") {
		t.Errorf("unknown name: %v", err)
	}
}
