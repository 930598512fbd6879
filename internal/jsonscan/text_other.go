//go:build !amd64 || purego

package jsonscan

// skipText passes string content and stops at a quote, a backslash, a control character or the end.
func skipText(data []byte) int { return skipWords(data) }
