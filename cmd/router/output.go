package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// resultJSONUsage describes the flag that resultOutput stands for.
const resultJSONUsage = "save the result to this `FILE`; - prints it, and moves the rest to standard error"

// resultOutput is where a command's text and its result go.
type resultOutput struct {
	text   io.Writer
	file   string    // may be empty
	stdout io.Writer // if not nil, it takes the result in place of a file
}

func newResultOutput(cmd *cobra.Command, resultJSON string) resultOutput {
	signal.Ignore(syscall.SIGPIPE) // a reader that leaves, such as head, must not cost the result
	if resultJSON == "-" {
		return resultOutput{text: cmd.ErrOrStderr(), stdout: cmd.OutOrStdout()}
	}
	return resultOutput{text: cmd.OutOrStdout(), file: resultJSON}
}

func (o resultOutput) save(write func(io.Writer) error) error {
	if o.stdout != nil {
		return write(o.stdout)
	}
	return saveTo(o.text, o.file, write)
}

// checkOutputs fails if a file cannot be written, is named twice or is one of the inputs. It changes nothing.
// An empty name is no file.
func checkOutputs(names []string, inputs ...string) error {
	for i, name := range names {
		switch {
		case name == "":
		case name == "-":
			return errors.New("only --result-json takes - for standard output: give a file's name")
		case slices.ContainsFunc(names[:i], func(other string) bool { return filepath.Clean(other) == filepath.Clean(name) }):
			return fmt.Errorf("%s is given for two outputs", name)
		default:
			if err := checkOutput(name, inputs); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkOutput(name string, inputs []string) error {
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

func writeOutput(notes io.Writer, name string, data []byte, appended bool) error {
	mode := os.O_TRUNC
	if appended {
		mode = os.O_APPEND
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|mode, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err == nil {
		fmt.Fprintln(notes, "Saved", name)
	}
	return err
}

// saveTo writes a file, if it has a name and once all of it is ready, and says so in notes.
func saveTo(notes io.Writer, name string, write func(io.Writer) error) error {
	if name == "" {
		return nil
	}
	var data bytes.Buffer
	if err := write(&data); err != nil {
		return err
	}
	return writeOutput(notes, name, data.Bytes(), false)
}

// progressBar draws on a terminal alone. A total of 0 is unknown.
func progressBar(total int, quiet bool) (step, finish func()) {
	if quiet || !term.IsTerminal(int(os.Stderr.Fd())) {
		return func() {}, func() {}
	}
	bar := progressbar.NewOptions(cmp.Or(total, -1), progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish())
	return func() { _ = bar.Add(1) }, func() { _ = bar.Finish() }
}
