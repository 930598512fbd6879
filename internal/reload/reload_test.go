package reload

import (
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestChangesAndHangupsAreSignalled(t *testing.T) {
	folder := t.TempDir()
	path, next := filepath.Join(folder, "router.yaml"), filepath.Join(folder, "next")
	must(t, os.WriteFile(path, []byte("first"), 0o600))
	changes, stop := Watch(path, slog.Default())
	defer stop()

	must(t, os.WriteFile(path, []byte("written in place"), 0o600))
	<-changes
	must(t, os.WriteFile(next, []byte("replaced"), 0o600))
	must(t, os.Rename(next, path))
	<-changes
	must(t, syscall.Kill(os.Getpid(), syscall.SIGHUP))
	<-changes
}

func TestOnlyNewContentIsAChange(t *testing.T) {
	w := watcher{path: filepath.Join(t.TempDir(), "router.yaml")}
	for i, step := range []struct {
		content string
		want    bool
	}{{"a", true}, {"a", false}, {"b", true}} {
		must(t, os.WriteFile(w.path, []byte(step.content), 0o600))
		if w.changed() != step.want {
			t.Errorf("step %d: want %t", i, step.want)
		}
	}
	must(t, os.Remove(w.path))
	if w.changed() {
		t.Error("a missing file is a change")
	}
}
