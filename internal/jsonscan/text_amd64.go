//go:build !purego

package jsonscan

import "golang.org/x/sys/cpu"

// skipText passes string content and stops at a quote, a backslash, a control character or the end.
// It may pass short escapes, but never stops inside one.
func skipText(data []byte) (n int) {
	if cpu.X86.HasAVX2 && len(data) >= 64 {
		if n = skipBlocks(data); len(data)-n >= 64 {
			return n
		}
	}
	return n + skipWords(data[n:])
}

// skipBlocks is skipText for whole 64-byte blocks, with no branch for a short escape.
//
//go:noescape
func skipBlocks(data []byte) int
