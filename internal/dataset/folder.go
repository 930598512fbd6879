package dataset

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// dataFiles lists a folder's data files in order of name, and the names of all else that it holds.
func dataFiles(folder string) (paths, others []string, err error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		name := entry.Name()
		extension := filepath.Ext(strings.TrimSuffix(strings.ToLower(name), ".gz"))
		switch {
		case strings.HasPrefix(name, "."):
		case !entry.IsDir() && slices.Contains([]string{".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet"}, extension):
			paths = append(paths, filepath.Join(folder, name))
		default:
			others = append(others, name)
		}
	}
	if err == nil && paths == nil {
		err = fmt.Errorf("%s is a folder with no JSON, CSV or Parquet file", folder)
	}
	return paths, others, err
}
