package config

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Usage says where a record of each request is kept.
type Usage struct {
	Dir      string        // empty keeps none
	Keep     time.Duration // how long after its last record a file is deleted; 0 is never
	FileSize int64         // in bytes, at which a new file begins; 0 is no limit
}

const day = 24 * time.Hour

// parseDays reads a duration, which may be given in days.
func parseDays(text string) (time.Duration, error) {
	number, inDays := strings.CutSuffix(strings.ToLower(text), "d")
	if days, err := strconv.ParseUint(strings.TrimSpace(number), 10, 16); inDays && err == nil {
		return time.Duration(days) * day, nil
	}
	d, err := parseDuration(text)
	if err != nil {
		return 0, errors.New("must be a duration with its unit, such as 90d or 12h")
	}
	return d, nil
}

var tokensPattern = regexp.MustCompile(`^-?\d{1,18}$`)

func parseTokens(text string) (int64, error) {
	digits := strings.ReplaceAll(text, "_", "")
	if !tokensPattern.MatchString(digits) {
		return 0, errors.New("must be a whole number in plain digits, such as 5_000_000")
	}
	return strconv.ParseInt(digits, 10, 64)
}

func checkUsage(r *report, c Config) {
	notNegative(r, "usage.keep", c.Usage.Keep)
	notNegative(r, "usage.file_size", c.Usage.FileSize)
	for i, t := range c.Tenants {
		key := index("tenants", i)
		notNegative(r, key+".tokens_per_day", t.TokensPerDay)
		notNegative(r, key+".tokens_per_month", t.TokensPerMonth)
		if (t.TokensPerDay > 0 || t.TokensPerMonth > 0) && c.Usage.Dir == "" && c.Cluster.Valkey == "" {
			r.add(key, "has a budget, which a restart would forget; set usage.dir or cluster.valkey")
		}
	}
}
