//go:build !purego

package jsonscan

import (
	"math/rand/v2"
	"strings"
	"testing"

	"golang.org/x/sys/cpu"
)

// skipBytes is what the vector code does, a byte at a time.
func skipBytes(data []byte) (i int) {
	for end := len(data) / blockSize * blockSize; i < end; i++ {
		switch c := data[i]; {
		case c == '\\' && i+1 < end && strings.IndexByte(`"\fnrt`, data[i+1]) >= 0:
			i++
		case c == '\\', c == '"', c < ' ':
			return i
		}
	}
	return i
}

func TestEachInstructionSetStopsWhereAByteLoopDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	harmless := []string{"a", " ", "!", "#", "é", "r", "n", `\\`, `\\`, `\"`, `\n`, `\r`, `\t`, `\f`}
	for range 10_000 {
		var data []byte
		for size := blockSize + random.IntN(200); len(data) < size; {
			data = append(data, harmless[random.IntN(len(harmless))]...)
		}
		data[random.IntN(len(data))] = byte(random.Uint32())
		want := skipBytes(data)
		if cpu.X86.HasAVX2 && skipBlocksAVX2(data) != want || cpu.X86.HasAVX512VBMI && skipBlocksAVX512(data) != want {
			t.Fatalf("%q does not stop at %d", data, want)
		}
	}
}
