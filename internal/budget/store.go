package budget

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/internal/cluster"
)

const (
	version      = 1 // of the files
	saveInterval = 500 * time.Millisecond

	filePrefix, fileSuffix = "budgets-", ".json"
)

// file is what one process knew when it last saved. Each process has a file of its own, so gateways may share a folder.
type file struct {
	Version int             `json:"version"`
	Spent   []cluster.Spend `json:"spent"`
}

// Store keeps a Ledger in a folder.
type Store struct {
	ledger *Ledger
	path   string
	logger *slog.Logger
	merged map[string]time.Time // other processes' files, and when each was written
}

// Open merges the folder's files into the ledger. One that cannot be read is logged and left alone.
func Open(ledger *Ledger, dir string, logger *slog.Logger) *Store {
	s := &Store{ledger: ledger, path: filepath.Join(dir, filePrefix+ledger.origin+fileSuffix), logger: logger, merged: map[string]time.Time{}}
	entries, _ := os.ReadDir(dir) // The writer of usage records reports a folder that cannot be used.
	for _, entry := range entries {
		name := entry.Name()
		if !strings.HasPrefix(name, filePrefix) || !strings.HasSuffix(name, fileSuffix) {
			continue
		}
		if err := s.merge(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			logger.Error("a file of what tenants have spent cannot be read, so their budgets lack its tokens", "file", name, "error", err)
		}
	}
	return s
}

func (s *Store) merge(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var f file
	if err := json.Unmarshal(data, &f); err != nil {
		return err
	}
	if f.Version != version {
		return fmt.Errorf("it has version %d, and this router reads %d", f.Version, version)
	}
	s.ledger.Merge(f.Spent)
	s.merged[path] = info.ModTime()
	return nil
}

// Run saves the ledger after each change until ctx ends, and then once more.
func (s *Store) Run(ctx context.Context) {
	ticker := time.NewTicker(saveInterval)
	defer ticker.Stop()
	for failed, ended := false, false; !ended; {
		select {
		case <-ctx.Done():
			ended = true
		case <-ticker.C:
		}
		if !s.ledger.swapUnsaved(false) {
			continue
		}
		err := s.save()
		if err != nil {
			s.ledger.swapUnsaved(true)
		}
		if err != nil && !failed {
			s.logger.Error("what tenants have spent cannot be saved, so a restart would forget it", "error", err)
		}
		failed = err != nil
	}
}

// save replaces the file in one step. It then deletes the merged files, unless their processes have written them again.
func (s *Store) save() error {
	data, err := json.Marshal(file{version, s.ledger.All(time.Now())})
	if err != nil {
		return err
	}
	next, err := os.OpenFile(s.path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o640)
	if err != nil {
		return err
	}
	_, err = next.Write(data)
	if err := errors.Join(err, next.Sync(), next.Close()); err != nil {
		return err
	}
	if err := os.Rename(next.Name(), s.path); err != nil {
		return err
	}
	for path, written := range s.merged {
		if info, err := os.Stat(path); err == nil && info.ModTime().Equal(written) {
			_ = os.Remove(path) // A file that stays is merely merged again.
		}
	}
	clear(s.merged)
	return nil
}
