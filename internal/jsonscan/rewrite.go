package jsonscan

// Rewrite returns a compact copy of a valid object, with each member's value as edit returns it.
// A nil value drops the member. Anything but an object comes back as it is.
func Rewrite(object []byte, edit func(key string, value []byte) []byte) []byte {
	s := New(object)
	if s.Peek() != Object {
		return object
	}
	out := append(make([]byte, 0, len(object)), '{')
	for key := range s.Members {
		if value := edit(string(key), s.Skip()); value != nil {
			if len(out) > 1 {
				out = append(out, ',')
			}
			out = append(AppendEscaped(append(out, '"'), key), '"', ':')
			out = append(out, value...)
		}
	}
	return append(out, '}')
}

// RewriteElements is Rewrite for an array.
func RewriteElements(array []byte, edit func(value []byte) []byte) []byte {
	s := New(array)
	if s.Peek() != Array {
		return array
	}
	out := append(make([]byte, 0, len(array)), '[')
	for range s.Elements {
		if value := edit(s.Skip()); value != nil {
			if len(out) > 1 {
				out = append(out, ',')
			}
			out = append(out, value...)
		}
	}
	return append(out, ']')
}

// Find returns the value at a path of keys in valid JSON, or nil if there is none. Of equal keys the last counts.
func Find(value []byte, path ...string) []byte {
	for _, name := range path {
		s := New(value)
		value = nil
		for key := range s.Members {
			if string(key) == name {
				value = s.Skip()
			}
		}
	}
	return value
}
