package inspect

import (
	"bytes"
	"math"
	"strconv"
	"strings"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

// These read a valid JSON value as loosely as vLLM's pydantic models do. What those would refuse reads as zero.

func text(value []byte) string {
	if len(value) == 0 || value[0] != '"' {
		return ""
	}
	raw := value[1 : len(value)-1]
	if bytes.IndexByte(raw, '\\') >= 0 {
		raw = jsonscan.AppendUnescaped(nil, raw)
	}
	return string(raw)
}

func boolean(value []byte) bool {
	switch {
	case len(value) == 0 || value[0] == 'f':
		return false
	case value[0] == '"':
		switch strings.ToLower(text(value)) {
		case "1", "on", "t", "true", "y", "yes":
			return true
		}
		return false
	}
	return integer(value) == 1
}

func integer(value []byte) int {
	switch {
	case len(value) == 0:
		return 0
	case value[0] == 't':
		return 1
	case value[0] == '"':
		value = []byte(strings.ReplaceAll(strings.TrimSpace(text(value)), "_", ""))
	}
	n, err := strconv.ParseFloat(string(value), 64)
	if err != nil || n < 0 || n != math.Trunc(n) {
		return 0
	}
	return int(min(n, math.MaxInt32))
}

// unset reports whether a value asks for nothing: it is absent, false or empty.
func unset(value []byte) bool {
	if len(value) > 0 && (value[0] == '[' || value[0] == '"') {
		return len(bytes.TrimSpace(value[1:len(value)-1])) == 0
	}
	return value == nil || value[0] == 'f'
}

// memberOf returns the text of an object's member, or nil.
func memberOf(object []byte, name string) (value []byte) {
	if len(object) == 0 {
		return nil
	}
	s := jsonscan.New(object)
	for key := range s.Members {
		if string(key) == name {
			value = s.Skip()
		}
	}
	return value
}
