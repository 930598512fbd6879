package dataset

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

// Published is a public data set, pinned to one version.
type Published struct {
	Name   string
	File   string // its name in a data folder
	URL    string
	SHA256 string
}

// Lookup finds a published data set by name.
func Lookup(name string) (Published, bool) {
	const github = "https://raw.githubusercontent.com/"
	for _, p := range []Published{{
		"mt-bench", "mt_bench_question.jsonl",
		github + "lm-sys/FastChat/b494d0c6b4e7935f1764f8439e75da3e66beccc7/fastchat/llm_judge/data/mt_bench/question.jsonl",
		"119565adbab82227089cefdb44c8d7e2cf04dc0a0ec233634c82e7d4e2a944f7",
	}, {
		"sharegpt-dummy", "sharegpt_dummy_conversation.json",
		github + "lm-sys/FastChat/0e6d3e4beaab66f4d3f93db72541a4abab8af28d/data/dummy_conversation.json",
		"534c5a1079f2eb61ff96633330ce87c4743f5b6d5b1691b44a65920473540470",
	}, {
		"mooncake", "mooncake_conversation.jsonl",
		github + "kvcache-ai/Mooncake/3cca71daccf2a7afb8fe3f0295358f70e3a69fdb/FAST25-release/traces/conversation_trace.jsonl",
		"b8cbb061a85206d729d91cdc2981f43c9e0d99209dce588d3af5f7934408b9df",
	}, {
		"azure", "azure_conv.csv",
		github + "Azure/AzurePublicDataset/790921015d50dd6aae7f7e47f39ba0e235ad6b08/data/AzureLLMInferenceTrace_conv.csv",
		"2f1e5b666d4e3055fdbba98598ce2ec307767b9064e03e2fa46676dbcc7d0bf8",
	}} {
		if p.Name == name {
			return p, true
		}
	}
	return Published{}, false
}

// Fetch returns the path of a checked copy in dir, and downloads one if there is none.
// An empty dir means $ROUTER_DATA_DIR, or else the user's cache.
func (p Published) Fetch(ctx context.Context, dir string) (string, error) {
	if dir = cmp.Or(dir, os.Getenv("ROUTER_DATA_DIR")); dir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("no folder for %s: give --data-dir (%w)", p.Name, err)
		}
		dir = filepath.Join(cache, "kvrouter")
	}
	path := filepath.Join(dir, p.File)
	data, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if err := p.download(ctx, path); err != nil {
			return "", fmt.Errorf("cannot fetch %s: %w\nDownload %s\nand save it as %s, or name its folder with --data-dir.\n"+
				"The generated workload chat needs no download", p.Name, err, p.URL, path)
		}
	case err != nil:
		return "", err
	case !p.matches(data):
		return "", fmt.Errorf("%s is not the published %s: its SHA-256 checksum differs. Delete it to fetch it again, or give its path to use it as it is", path, p.Name)
	}
	return path, nil
}

func (p Published) matches(data []byte) bool {
	return fmt.Sprintf("%x", sha256.Sum256(data)) == p.SHA256
}

func (p Published) download(ctx context.Context, path string) error {
	const maxBytes = 64 << 20
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.URL, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return errors.Unwrap(err) // the caller names the URL
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxBytes))
	switch {
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK:
		return errors.New(response.Status)
	case !p.matches(data):
		return errors.New("the download has the wrong SHA-256 checksum")
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	partial := fmt.Sprintf("%s.%d.partial", path, os.Getpid())
	if err := os.WriteFile(partial, data, 0o600); err != nil {
		return err
	}
	return os.Rename(partial, path)
}
