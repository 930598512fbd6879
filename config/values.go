package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

func parseText(text string) (string, error) { return text, nil }

//nolint:unparam // it is passed as a parser
func parseWord[T ~string](text string) (T, error) { return T(strings.ToLower(text)), nil }

func parseVersion(text string) (int, error) {
	if text != "1" {
		return 0, errors.New("is not a version that this router reads; the only one is 1")
	}
	return 1, nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, errors.New("must be true or false")
}

func parseCount(text string) (int, error) {
	n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 32)
	if errors.Is(err, strconv.ErrRange) {
		return 0, errors.New("is too large")
	}
	if err != nil {
		return 0, errors.New("must be a whole number in plain digits, such as 4096")
	}
	return int(n), nil
}

func parseThreshold(text string) (int, error) {
	if strings.EqualFold(text, "auto") {
		return 0, nil
	}
	n, err := parseCount(text)
	if err != nil || n < 0 {
		return 0, errors.New("must be auto or a number of tokens in plain digits, such as 7000")
	}
	return max(n, 1), nil // every request has a token, so 0 and 1 mean the same
}

func parseMaxWait(text string) (time.Duration, error) {
	if strings.EqualFold(text, "auto") {
		return 0, nil
	}
	wait, err := parseDuration(text)
	switch {
	case err != nil:
		return 0, err
	case wait < 0:
		return 0, errors.New("must not be negative; with 0 no conversation waits")
	case wait == 0:
		return NoWait, nil
	}
	return wait, nil
}

func parseShare(text string) (float64, error) {
	number, percent := strings.CutSuffix(text, "%")
	share, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err != nil {
		return 0, errors.New("must be a share, such as 0.2 or 20%")
	}
	if percent {
		share /= 100
	}
	return share, nil
}

func parseDuration(text string) (time.Duration, error) {
	if d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", ""))); err == nil {
		return d, nil
	}
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		return 0, errors.New("needs a unit: ms, s, m or h")
	}
	return 0, errors.New("must be a duration, such as 50ms, 30s, 5m or 1h")
}

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([KMGT])(I?))?(B?)$`)

func parseSize(text string) (int64, error) {
	match := sizePattern.FindStringSubmatch(strings.ToUpper(text))
	if match == nil || match[2] == "" && strings.Contains(text, ".") {
		return 0, errors.New("must be a size, such as 512KiB, 64MiB or 1GiB")
	}
	prefix, binary, bytes := match[2], match[3] != "", match[4] != ""
	size, _ := strconv.ParseFloat(match[1], 64) // out of range gives +Inf
	if prefix != "" {
		if !binary && !bytes {
			return 0, fmt.Errorf("is ambiguous; write %siB for powers of 1024 or %[1]sB for powers of 1000", prefix)
		}
		base := 1000.0
		if binary {
			base = 1024
		}
		size *= math.Pow(base, float64(1+strings.Index("KMGT", prefix)))
	}
	if size > 1<<50 {
		return 0, errors.New("is too large")
	}
	return int64(math.Round(size)), nil
}
