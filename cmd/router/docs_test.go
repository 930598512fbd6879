package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvrouter/kvrouter/config"
)

var (
	fence      = regexp.MustCompile("(?ms)^ *```(\\w*)([^\n]*)\n(.*?)^ *```")
	codeSpan   = regexp.MustCompile("`([^`]+)`")
	invocation = regexp.MustCompile(`(?m)(?:^|\$ |&& |\| |; |\(|-- |go run \./cmd| exec \S+ )\s*(?:sudo |do |until |[A-Z_]+=\S* )*/?router +([a-z-].*)`)
	shellWord  = regexp.MustCompile(`\d>|(?:'[^']*'|"[^"]*"|[^\s'"|&;<>()])+|[|&;<>()]`)
	capitals   = regexp.MustCompile(`^[A-Z]+$|^\$`)
)

func pages(t *testing.T) map[string]string {
	t.Helper()
	paths, _ := filepath.Glob("../../docs/*.md")
	texts := map[string]string{}
	for _, path := range append(paths, "../../README.md") {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		texts[filepath.Base(path)] = string(text)
	}
	return texts
}

func TestShownCommandLinesParse(t *testing.T) {
	t.Setenv("ROUTER_CONFIG", "")
	texts := pages(t)
	for _, cmd := range rootCommand().Commands() {
		texts[cmd.Name()+" --help"] = "```sh\n" + cmd.Example + "\n```"
	}
	count := 0
	for name, text := range texts {
		for _, line := range commandLines(text) {
			if count++; line.check() != nil {
				t.Errorf("%s: router %s: %v", name, strings.Join(line.words, " "), line.check())
			}
		}
	}
	if t.Logf("%d command lines", count); count < 50 {
		t.Error("too few were found")
	}
}

func TestAWrongCommandLineIsCaught(t *testing.T) {
	for _, text := range []string{
		"`router stauts`",
		"`router status --wach`",
		"`router drain a --timeout 5`",
		"`router plan --policy cost,fastest`",
		"`router replay --dataset mt-bnech`",
		"```sh\nrouter drain # which?\n```",
		"```sh\nrouter serve --backend gpu-1:8000\n```",
		"```sh\ntrue && X=1 router sim \\\n  --bf17 2 | cat\n```",
		"```console\n$ go run ./cmd/router demo now\n```",
	} {
		if lines := commandLines(text); len(lines) != 1 || lines[0].check() == nil {
			t.Errorf("%q passes as %v", text, lines)
		}
	}
}

// commandLine is what follows "router". One in running text may leave out its arguments, and a last flag's value.
type commandLine struct {
	words []string
	whole bool
}

func commandLines(page string) (lines []commandLine) {
	add := func(code string, whole bool) {
		for rest := code; ; {
			at := invocation.FindStringSubmatchIndex(rest)
			if at == nil {
				return
			}
			line := commandLine{whole: whole}
			for _, word := range shellWord.FindAllString(rest[at[2]:at[3]], -1) {
				if strings.ContainsAny(word[:1], "#|&;<>()") || word == "2>" {
					break
				}
				line.words = append(line.words, strings.Trim(word, `'"`))
			}
			lines, rest = append(lines, line), rest[at[2]:]
		}
	}
	for _, block := range fence.FindAllStringSubmatch(page, -1) {
		for line := range strings.Lines(strings.ReplaceAll(block[3], "\\\n", " ")) {
			if block[1] == "sh" || block[1] == "console" && strings.HasPrefix(line, "$ ") {
				add(line, true)
			}
		}
	}
	for _, span := range codeSpan.FindAllStringSubmatch(fence.ReplaceAllString(page, ""), -1) {
		add(strings.ReplaceAll(span[1], "\n", " "), false)
	}
	return lines
}

// check goes as far as the command would before it touches a file or the network.
func (l commandLine) check() error {
	root := rootCommand()
	root.SetOut(io.Discard)
	root.SetArgs(l.words)
	for _, cmd := range root.Commands() {
		cmd.RunE = checkValues
		if !l.whole {
			cmd.Args = cobra.ArbitraryArgs
		}
	}
	err := root.Execute()
	if _, bare := errors.AsType[*pflag.ValueRequiredError](err); bare && !l.whole {
		return nil
	}
	return err
}

func checkValues(cmd *cobra.Command, _ []string) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			if !capitals.MatchString(value) {
				err = errors.Join(err, checkValue(cmd, flag, value))
			}
		}
	})
	return err
}

func checkValue(cmd *cobra.Command, flag *pflag.Flag, value string) (err error) {
	names, path := flagValues(cmd, flag)
	overrides := config.Overrides{Backends: []string{"http://replica"}, LookupEnv: func(string) (string, bool) { return "", false }}
	switch {
	case flag.Name == "policy" && cmd.Name() == "serve":
		overrides.Policy = value
		err = new(peerFlags).translate(&overrides, nil)
	case names != nil && !slices.Contains(names, value) && (!path || filepath.Ext(value) == "" && value != "-"):
		return fmt.Errorf("--%s does not take %q", flag.Name, value)
	case flag.Name == "backend" && names == nil:
		overrides.Backends = []string{value}
	case flag.Name == "listen":
		overrides.Listen = value
	case flag.Name == "admin-listen":
		overrides.AdminListen = value
	case flag.Name == "admin":
		_, err = (&adminClient{value}).base()
	}
	_, invalid := config.Load("", overrides)
	return errors.Join(err, invalid)
}

func TestShownConfigurationsLoad(t *testing.T) {
	texts := pages(t)
	t.Chdir(t.TempDir())
	count := 0
	for name, text := range texts {
		for _, block := range fence.FindAllStringSubmatch(text, -1) {
			if block[1] != "yaml" || block[2] != "" {
				continue
			}
			count++
			if err := loadShown(block[3]); err != nil {
				t.Errorf("%s:\n%s%v\n(other YAML must say what it is, as in ```yaml values)", name, block[3], err)
			}
		}
	}
	if t.Logf("%d configurations", count); count < 2 {
		t.Error("too few were found")
	}
}

// loadShown supplies what an example takes for granted: replicas, variables and files of keys.
func loadShown(text string) error {
	for i, file := range regexp.MustCompile(`keys_file: *([\w.-]+)`).FindAllStringSubmatch(text, -1) {
		if err := os.WriteFile(file[1], fmt.Appendf(nil, "key-%d", i), 0o600); err != nil {
			return err
		}
	}
	overrides := config.Overrides{LookupEnv: func(name string) (string, bool) {
		if !strings.Contains(text, "${"+name+"}") {
			return "", false
		}
		return name, true
	}}
	if !strings.Contains(text, "pools:") {
		overrides.Backends = []string{"http://replica"}
	}
	_, err := config.Parse("router.yaml", []byte(text), overrides)
	return err
}
