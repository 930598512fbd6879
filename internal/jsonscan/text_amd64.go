//go:build !purego

package jsonscan

import "golang.org/x/sys/cpu"

const blockSize = 64

// skipText passes string content and stops at a quote, a backslash, a control character or the end.
// It may pass short escapes, but never stops inside one.
func skipText(data []byte) (n int) {
	switch {
	case len(data) < blockSize:
	case cpu.X86.HasAVX512VBMI && cpu.X86.HasAVX512BW: // The older processors that AVX-512 slows down have no VBMI.
		n = skipBlocksAVX512(data)
	case cpu.X86.HasAVX2:
		n = skipBlocksAVX2(data)
	}
	return n + skipWords(data[n:])
}

// These are skipText for one or more whole blocks, with no branch for a short escape.

//go:noescape
func skipBlocksAVX2(data []byte) int

//go:noescape
func skipBlocksAVX512(data []byte) int
