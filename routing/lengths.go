package routing

import "math"

const (
	lengthOctaves = 18
	lengthMemory  = 2048 // answers
)

// lengths is the distribution of answers' lengths, in half octaves.
type lengths struct {
	atLeast [2*lengthOctaves + 2]float64 // the share of answers that reach each bucket
	seen    float64
}

func newLengths(mean float64) lengths {
	l := lengths{seen: 16}
	for i := range l.atLeast {
		l.atLeast[i] = math.Exp(-math.Exp2(float64(i)/2) / mean)
	}
	return l
}

// bucket is about 2·log2(tokens), read from the bits of the float.
func bucket(tokens float64) float64 {
	const one, mantissa = 1023 << 52, 1 << 52
	return float64(int64(math.Float64bits(min(max(tokens, 1), 1<<lengthOctaves)))-one) * (2.0 / mantissa)
}

func (l *lengths) add(tokens float64) {
	l.seen = min(l.seen+1, lengthMemory)
	weight, reached := 1/l.seen, int(bucket(tokens))
	for i := range l.atLeast {
		l.atLeast[i] *= 1 - weight
		if i <= reached {
			l.atLeast[i] += weight
		}
	}
}

// beyond is the share of answers that are longer than this.
func (l *lengths) beyond(tokens float64) float64 {
	x := bucket(tokens)
	i := int(x)
	return l.atLeast[i] + (x-float64(i))*(l.atLeast[i+1]-l.atLeast[i])
}
