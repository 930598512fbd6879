package textfile

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"strings"
	"testing"
	"testing/iotest"
)

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	fmt.Fprint(w, text)
	_ = w.Close() // a buffer takes everything
	return out.String()
}

func TestEveryWayToSaveGivesTheSameText(t *testing.T) {
	const utf16 = "\xff\xfe\xe9\x00\r\x00\n\x00b\x00"
	for _, file := range []string{"é\nb", "é\r\nb", "é\rb", "\ufeffé\nb", utf16, zipped(utf16)} {
		if got, err := ReadAll(iotest.OneByteReader(strings.NewReader(file)), 1); string(got) != "é\nb" || err != nil {
			t.Errorf("%q: got %q, %v", file, got, err)
		}
	}
}

func TestUnreadableFilesAreRefused(t *testing.T) {
	for file, want := range map[string]string{"PAR1": "Parquet", zipped(strings.Repeat(" ", 1<<20+1)): "over 1 MiB", zipped("text")[:14]: "cut short"} {
		if _, err := ReadAll(strings.NewReader(file), 1); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
