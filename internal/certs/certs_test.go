package certs

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/certs/certstest"
)

func TestPairFollowsItsFilesWhileTheyAreGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		file := filepath.Join(t.TempDir(), "pair.pem")
		certstest.Write(t, file, "first")
		pair, err := Load(file, file, slog.New(slog.NewTextHandler(&log, nil)))
		if err != nil {
			t.Fatal(err)
		}
		expect := func(host string, warnings int) {
			t.Helper()
			time.Sleep(lookEvery)
			if got := pair.Get().Leaf.DNSNames[0]; got != host || strings.Count(log.String(), "WARN") != warnings {
				t.Errorf("got %s, want %s and %d warnings:\n%s", got, host, warnings, &log)
			}
		}
		write(t, file, "half written")
		expect("first", 1)
		expect("first", 1)
		certstest.Write(t, file, "second")
		expect("second", 1)
	})
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	dir := t.TempDir()
	good, other, windows, junk := dir+"/good", dir+"/other", dir+"/windows", dir+"/junk"
	certstest.Write(t, good, "a")
	certstest.Write(t, other, "b")
	text, _ := os.ReadFile(good)
	write(t, windows, "\ufeff"+strings.ReplaceAll(string(text), "\n", "\r\n"))
	write(t, junk, "0\x82")
	for pool, want := range map[config.PoolTLS]string{
		{}: "",
		{CAFile: windows, CertFile: windows, KeyFile: windows}: "",
		{CAFile: dir + "/absent"}:                              "cannot read the CA",
		{CAFile: junk}:                                         junk + " holds no certificate",
		{CertFile: good, KeyFile: dir + "/absent"}:             "cannot read the certificate's key",
		{CertFile: good, KeyFile: other}:                       "does not match",
	} {
		if _, err := Client(pool, slog.Default()); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", pool, err, want)
		}
	}
}

func write(t *testing.T, file, text string) {
	t.Helper()
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}
