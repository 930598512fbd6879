package usage

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

const maxLine = 1 << 20

var (
	errDamaged  = errors.New("the line is no record")
	recordStart = []byte(`{"v":`)
)

// The members of a record that hold text, as indexes into line.texts.
const (
	timeText = iota
	idText
	tenantText
	keyText
	modelText
	poolText
	precisionText
	outcomeText
	textCount
)

// line is a record as it is read. Its texts are still escaped, and are valid until the next line.
type line struct {
	texts [textCount][]byte
	Totals
}

func (l *line) parse(data []byte) error {
	*l = line{Totals: Totals{Requests: 1}}
	s, valid := jsonscan.New(data), true
	var lineVersion int64
	text := func(i int) { l.texts[i], _ = s.String() }
	number := func(into *int64) {
		n, err := strconv.ParseUint(string(s.Skip()), 10, 40)
		*into, valid = int64(n), valid && err == nil
	}
	for key := range s.Members {
		switch string(key) {
		case "v":
			number(&lineVersion)
		case "time":
			text(timeText)
		case "id":
			text(idText)
		case "tenant":
			text(tenantText)
		case "key":
			text(keyText)
		case "model":
			text(modelText)
		case "pool":
			text(poolText)
		case "precision":
			text(precisionText)
		case "outcome":
			text(outcomeText)
		case "prompt_tokens":
			number(&l.Prompt)
		case "cached_tokens":
			number(&l.Cached)
		case "output_tokens":
			number(&l.Output)
		case "estimated":
			if string(s.Skip()) == "true" {
				l.Estimated = 1
			}
		}
	}
	switch {
	case s.Finish() != nil || lineVersion == 0:
		return errDamaged
	case lineVersion != version:
		return fmt.Errorf("the record has version %d, and this router reads %d; use a later release", lineVersion, version)
	case !valid || len(l.texts[timeText]) < len("2006-01-02T15:04:05Z"):
		return errDamaged
	}
	return nil
}

// Damage tells of the lines of a file that were skipped.
type Damage struct {
	Path         string
	Lines, First int
}

// readFile gives each record to take, which may find it damaged. A torn line spoils nothing else, not even a record that follows it at once.
func readFile(path string, take func(*line) error) (damage Damage, err error) {
	damage.Path = path
	file, err := os.Open(path)
	if err != nil {
		return damage, err
	}
	defer file.Close()
	var source io.Reader = file
	if strings.HasSuffix(path, ".gz") {
		if source, err = gzip.NewReader(file); err != nil {
			return damage, fmt.Errorf("%s: %w", path, err)
		}
	}
	lines, l := bufio.NewReaderSize(source, maxLine), new(line)
	use := func(data []byte) error {
		if err := l.parse(data); err != nil {
			return err
		}
		return take(l)
	}
	for number := 1; ; number++ {
		data, readErr := lines.ReadSlice('\n')
		if data = bytes.TrimPrefix(bytes.TrimSpace(data), []byte("\ufeff")); len(data) > 0 {
			err = use(data)
		}
		if errors.Is(err, errDamaged) {
			damage.note(number)
			err = nil
			if start := bytes.LastIndex(data, recordStart); start > 0 {
				_ = use(data[start:]) // The line already counts as damaged.
			}
		}
		switch {
		case err != nil:
			return damage, fmt.Errorf("%s:%d: %w", path, number, err)
		case errors.Is(readErr, io.EOF):
			return damage, nil
		case readErr != nil && !errors.Is(readErr, bufio.ErrBufferFull):
			return damage, fmt.Errorf("%s: %w", path, readErr)
		}
	}
}

func (d *Damage) note(line int) {
	if d.Lines == 0 {
		d.First = line
	}
	d.Lines++
}

// findFiles lists the files of records in the folders, at any depth. Of several copies of a gateway's file, it takes the fullest.
func findFiles(dirs []string) ([]string, error) {
	byName := map[string]string{}
	for _, dir := range dirs {
		hasFiles := false
		err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
			if errors.Is(err, fs.ErrPermission) && filepath.Base(name) == "lost+found" {
				return nil
			}
			if err != nil || entry.IsDir() || !strings.HasSuffix(strings.TrimSuffix(name, ".gz"), ".jsonl") {
				return err
			}
			path := filepath.Join(dir, name)
			id, _ := filepath.Abs(path)
			if fileName.MatchString(entry.Name()) {
				id = strings.TrimSuffix(entry.Name(), ".gz")
			}
			hasFiles = true
			if other, seen := byName[id]; seen {
				path, err = fullerCopy(other, path)
			}
			byName[id] = path
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("%s cannot be read as a folder: %w", dir, err)
		}
		if !hasFiles {
			return nil, fmt.Errorf("%s has no usage records (*.jsonl); is it a gateway's usage.dir?", dir)
		}
	}
	var paths []string
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		paths = append(paths, byName[name])
	}
	return paths, nil
}

// fullerCopy chooses between two copies of a file that only grows.
func fullerCopy(a, b string) (string, error) {
	sizeA, errA := contentSize(a)
	sizeB, errB := contentSize(b)
	if sizeB > sizeA {
		a = b
	}
	return a, errors.Join(errA, errB)
}

// contentSize is a file's size without compression. A compressed file that is cut short counts as far as it can be read.
func contentSize(path string) (int64, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if !strings.HasSuffix(path, ".gz") {
		return file.Seek(0, io.SeekEnd)
	}
	var size int64
	content, err := gzip.NewReader(file)
	if err == nil {
		size, err = io.Copy(io.Discard, content)
	}
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return 0, fmt.Errorf("%s: %w", path, err)
	}
	return size, nil
}
