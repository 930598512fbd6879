package sim

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/kvrouter/kvrouter/internal/textfile"
)

// Model is one model on one kind of GPU, with either KV cache.
type Model struct {
	Name string  `json:"name"`
	BF16 Profile `json:"bf16"`
	FP8  Profile `json:"fp8"`
}

// Llama returns Llama-3.1-8B on an H100. docs/sim.md says where each figure comes from.
func Llama() Model {
	return Model{
		Name: "llama-3.1-8b",
		BF16: Profile{
			Step: 6.44, Context: 4.37e-5, LoadedContext: 5.10e-5, Sequence: 0.025,
			Prefill: 0.0288, PrefillSquare: 3.93e-7, Request: 5, Restore: 0.004, KVTokens: 440_000, MaxModelLen: 131_072, TokenBytes: 131_072,
		},
		FP8: Profile{
			Step: 6.58, Context: 2.37e-5, LoadedContext: 3.68e-5, Sequence: 0.025,
			Prefill: 0.0275, PrefillSquare: 3.75e-7, Request: 5, Restore: 0.002, KVTokens: 880_000, MaxModelLen: 131_072, TokenBytes: 65_536,
		},
	}
}

// GPTOSS returns gpt-oss-20b on an H100.
func GPTOSS() Model {
	return Model{
		Name: "gpt-oss-20b",
		BF16: Profile{
			Step: 4.03, Context: 8.94e-6, Sequence: 0.536, Sharing: 0.125,
			Prefill: 0.0182, PrefillSquare: 1.92e-7, Request: 5, Restore: 0.00075, KVTokens: 2_400_000, MaxModelLen: 131_072, TokenBytes: 24_576,
		},
		FP8: Profile{
			Step: 4.07, Context: 7.14e-6, Sequence: 0.536, Sharing: 0.125,
			Prefill: 0.0192, PrefillSquare: 1.49e-7, Request: 5, Restore: 0.000375, KVTokens: 4_800_000, MaxModelLen: 131_072, TokenBytes: 12_288,
		},
	}
}

// ModelNames lists the built-in models; the first is the default.
func ModelNames() []string { return []string{Llama().Name, GPTOSS().Name} }

// Slower returns the model with every time multiplied by factor.
func (m Model) Slower(factor float64) Model {
	m.BF16, m.FP8 = m.BF16.Slower(factor), m.FP8.Slower(factor)
	return m
}

// ContextLimit is the larger of the two precisions' limits.
func (m Model) ContextLimit() int { return max(m.BF16.MaxModelLen, m.FP8.MaxModelLen) }

// WithHostCache returns the model with host caches of factor times each GPU's cache.
// A profile that does not say how long a restore takes gets Llama's figure.
func (m Model) WithHostCache(factor float64) Model {
	m.BF16.HostTokens, m.BF16.Restore = int(factor*float64(m.BF16.KVTokens)), cmp.Or(m.BF16.Restore, Llama().BF16.Restore)
	m.FP8.HostTokens, m.FP8.Restore = int(factor*float64(m.FP8.KVTokens)), cmp.Or(m.FP8.Restore, Llama().FP8.Restore)
	return m
}

// DefaultLink is the gigabytes a second at which KV is taken to move between replicas: half of a 400 Gb/s link.
const DefaultLink = 25

// WithLink returns the model with a link between replicas of so many gigabytes a second.
// A profile that does not give a token's size gets Llama's.
func (m Model) WithLink(speed float64) Model {
	const bytesPerMillisecond = 1e6
	m.BF16.Transfer = float64(cmp.Or(m.BF16.TokenBytes, Llama().BF16.TokenBytes)) / (speed * bytesPerMillisecond)
	m.FP8.Transfer = float64(cmp.Or(m.FP8.TokenBytes, Llama().FP8.TokenBytes)) / (speed * bytesPerMillisecond)
	return m
}

// Validate reports why the model cannot be simulated.
func (m Model) Validate() error {
	if m.Name == "" {
		return errors.New("name is missing")
	}
	if err := m.BF16.Validate(); err != nil {
		return fmt.Errorf("bf16: %w", err)
	}
	if err := m.FP8.Validate(); err != nil {
		return fmt.Errorf("fp8: %w", err)
	}
	return nil
}

const (
	fileVersion = 1
	maxFileMiB  = 1
)

type modelFile struct {
	Version int `json:"version"`
	Model
}

// Save writes the model as a profile file, which LoadModel reads.
func (m Model) Save(w io.Writer) error {
	if err := m.Validate(); err != nil {
		return err
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(modelFile{fileVersion, m})
}

// LoadModel returns a built-in model by its name, or reads a profile file.
func LoadModel(nameOrPath string) (Model, error) {
	for _, m := range []Model{Llama(), GPTOSS()} {
		if strings.EqualFold(nameOrPath, m.Name) {
			return m, nil
		}
	}
	file, err := os.Open(nameOrPath)
	if errors.Is(err, fs.ErrNotExist) {
		return Model{}, fmt.Errorf("profile %q is neither a file nor one of %s", nameOrPath, strings.Join(ModelNames(), ", "))
	} else if err != nil {
		return Model{}, err
	}
	defer file.Close()
	m, err := readModel(file)
	if err != nil {
		return Model{}, fmt.Errorf("profile %s: %w", nameOrPath, err)
	}
	return m, nil
}

func readModel(r io.Reader) (Model, error) {
	data, err := textfile.ReadAll(r, maxFileMiB)
	if err != nil {
		return Model{}, err
	}
	// The version is read first, so that a newer file is not blamed for its new keys.
	var header struct {
		Kind    string
		Version int
	}
	if err := json.Unmarshal(data, &header); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			err = fmt.Errorf("line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
		}
		return Model{}, err
	}
	if header.Kind != "" {
		return Model{}, errors.New("it is a result file; a profile comes from router calibrate --save-profile, or router sim --print-profile")
	}
	if header.Version != fileVersion {
		return Model{}, fmt.Errorf("version is %d, and this program reads version %d", header.Version, fileVersion)
	}
	var file modelFile
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&file); err != nil {
		return Model{}, err
	}
	return file.Model, file.Validate()
}
