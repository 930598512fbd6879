package dataset

import (
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/parquet-go/parquet-go"
)

func isParquet(file io.ReaderAt) bool {
	magic := make([]byte, 4)
	_, err := file.ReadAt(magic, 0)
	return err == nil && string(magic) == "PAR1"
}

// parquetRows returns a function that reads the next row as if it were a line of JSON.
func parquetRows(file *os.File) (next func() (record, error), err error) {
	defer reportPanic(&err)
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	table, err := parquet.OpenFile(file, info.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return nil, fmt.Errorf("broken Parquet: %w", err)
	}
	reader, number := parquet.NewReader(table), 0
	return func() (rec record, err error) {
		defer reportPanic(&err)
		number++
		rec.Line = number
		row := map[string]any{}
		if err := reader.Read(&row); err != nil {
			return rec, err
		}
		object, err := json.Marshal(row)
		if err != nil {
			return rec, err
		}
		return rec.parse(object)
	}, nil
}

// reportPanic is needed because the library panics on some broken files.
func reportPanic(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("broken Parquet: %v", cause)
	}
}
