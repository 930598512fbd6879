package usage

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"time"
)

const (
	day            = 24 * time.Hour
	expiryInterval = time.Hour
	stampLayout    = "20060102T150405Z"
)

var (
	newline  = []byte("\n")
	fileName = regexp.MustCompile(`^usage-\d{8}T\d{6}Z-\w+-\d+\.jsonl(\.gz)?$`)
)

// files is the series of files that one process writes.
type files struct {
	dir, origin string

	file    *os.File // nil between two files
	size    int64    // of its whole lines
	began   time.Time
	count   int
	expired time.Time // when old files were last deleted
}

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

func (f *files) begin(now time.Time) error {
	if err := os.MkdirAll(f.dir, 0o750); err != nil {
		return err
	}
	f.count++
	name := fmt.Sprintf("usage-%s-%s-%d.jsonl", now.UTC().Format(stampLayout), f.origin, f.count)
	file, err := os.OpenFile(filepath.Join(f.dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	if err == nil {
		f.file, f.size, f.began = file, 0, now
	}
	return err
}

func (f *files) end() error {
	file := f.file
	if file == nil {
		return nil
	}
	f.file = nil
	return errors.Join(file.Sync(), file.Close())
}

// write appends lines, and returns the length of those that were written whole. The next call overwrites a line that was torn.
func (f *files) write(now time.Time, lines []byte, maxSize int64) (int, error) {
	if f.file != nil && f.isOver(now, maxSize) {
		if err := f.end(); err != nil {
			return 0, err
		}
	}
	if f.file == nil {
		if err := f.begin(now); err != nil {
			return 0, err
		}
	}
	n, err := f.file.Write(lines)
	n = bytes.LastIndexByte(lines[:n], '\n') + 1
	f.size += int64(n)
	if err != nil {
		_ = f.file.Truncate(f.size) // If this fails too, readers skip the torn line.
		_, _ = f.file.Seek(f.size, 0)
	}
	return n, err
}

// isOver reports whether the file is full, is of an earlier day, or is no longer found under its name.
func (f *files) isOver(now time.Time, maxSize int64) bool {
	open, _ := f.file.Stat()
	named, _ := os.Stat(f.file.Name())
	return !os.SameFile(open, named) || maxSize > 0 && f.size >= maxSize || !now.Truncate(day).Equal(f.began.Truncate(day))
}

// expire deletes the files of records that were last written longer ago than keep, whichever process wrote them.
func (f *files) expire(now time.Time, keep time.Duration) error {
	if keep == 0 || now.Sub(f.expired) < min(keep, expiryInterval) {
		return nil
	}
	f.expired = now
	entries, failure := os.ReadDir(f.dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err != nil || !fileName.MatchString(entry.Name()) || now.Sub(info.ModTime()) <= keep {
			continue
		}
		if err := os.Remove(filepath.Join(f.dir, entry.Name())); !errors.Is(err, fs.ErrNotExist) {
			failure = errors.Join(failure, err)
		}
	}
	return failure
}
