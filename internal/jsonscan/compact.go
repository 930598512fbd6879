package jsonscan

// Compact is Skip, but returns the value without white space and with canonical strings, so that equal values give
// equal bytes whichever encoder wrote them. A value that is not written so is copied into scratch, which may grow.
func (s *Scanner) Compact(scratch *[]byte) []byte {
	s.next()
	before := s.liberties
	value := s.Skip()
	if s.liberties == before {
		return value
	}
	*scratch = appendCompact((*scratch)[:0], value)
	return *scratch
}

func appendCompact(dst, value []byte) []byte {
	for i := 0; i < len(value); i++ {
		switch c := value[i]; {
		case c == '"':
			length, canonical, _ := stringLength(value[i+1:])
			if canonical {
				dst = append(dst, value[i:i+length+2]...)
			} else {
				dst = append(AppendCanonical(append(dst, '"'), value[i+1:i+1+length]), '"')
			}
			i += length + 1
		case c > ' ':
			dst = append(dst, c)
		}
	}
	return dst
}
