package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/kvrouter/kvrouter/internal/replay"
)

// checkOutput fails if a file cannot be written or is one of the inputs. It changes nothing. An empty name is no file.
func checkOutput(name string, inputs ...string) error {
	if name == "" {
		return nil
	}
	existing, missing := os.Stat(name)
	for _, input := range inputs {
		if info, err := os.Stat(input); err == nil && missing == nil && os.SameFile(info, existing) {
			return fmt.Errorf("%s is an input, and would be overwritten", name)
		}
	}
	if missing == nil && existing.Mode()&os.ModeNamedPipe != 0 {
		return nil // closing it would end its reader
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return fmt.Errorf("cannot write the output: %w", err)
	}
	if err = file.Close(); missing != nil {
		err = errors.Join(err, os.Remove(name))
	}
	return err
}

func writeOutput(name string, data []byte, appended bool) error {
	mode := os.O_TRUNC
	if appended {
		mode = os.O_APPEND
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|mode, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

// saveTo writes a file, if it has a name and once all of it is ready.
func saveTo(name string, write func(io.Writer) error) error {
	if name == "" {
		return nil
	}
	var data bytes.Buffer
	if err := write(&data); err != nil {
		return err
	}
	return writeOutput(name, data.Bytes(), false)
}

// marshalResult gives one line, so that appended results are JSON Lines.
func marshalResult[T any](result T) ([]byte, error) {
	data, err := json.Marshal(result)
	return append(data, '\n'), err
}

// resultPath names the result file as vllm bench serve does. Without a result, it gives a name in the same folder.
func (f *replayFlags) resultPath(r *replay.Result) string {
	if !f.saveResult && !f.appendResult {
		return f.resultJSON
	}
	name := "result.json"
	if r != nil {
		concurrency := ""
		if r.Load.Concurrency > 0 {
			concurrency = fmt.Sprint("-concurrency", r.Load.Concurrency)
		}
		rate := "inf"
		if r.Load.Rate > 0 {
			if rate = fmt.Sprint(r.Load.Rate); !strings.ContainsAny(rate, ".e") {
				rate += ".0"
			}
		}
		name = fmt.Sprintf("%s-%sqps%s-%s-%s.json", path.Base(cmp.Or(r.Label, r.Backend)), rate, concurrency, path.Base(r.Model), r.Date)
	}
	if filepath.IsAbs(f.resultName) {
		return f.resultName
	}
	return filepath.Join(f.resultDir, cmp.Or(f.resultName, name))
}
