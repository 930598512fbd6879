package config

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"

	"github.com/kvrouter/kvrouter/internal/spelling"
)

// maxReferences bounds the work that YAML's aliases can multiply.
const maxReferences = 1 << 20

// decoder reads a document into typed values, and reports every problem with its key and line.
type decoder struct {
	document
	report
	lookupEnv func(string) (string, bool)
	visits    int
}

// A reader stores the value at key.
type reader func(key string, node ast.Node)

// fields lists the keys that a section may have.
type fields map[string]reader

// resolve looks through anchors, aliases and tags. It returns nil after reporting a problem.
func (d *decoder) resolve(key string, node ast.Node) ast.Node {
	for d.visits++; d.visits < maxReferences; d.visits++ {
		switch n := node.(type) {
		case *ast.AnchorNode:
			node = n.Value
		case *ast.AliasNode:
			node = d.anchors[n.Value.GetToken().Value]
			if node == nil {
				d.add(key, `refers to an anchor that does not exist; put quotes around text that begins with "*"`)
				return nil
			}
		case *ast.TagNode:
			if !strings.HasPrefix(n.Start.Value, "!!") {
				d.add(key, `has a YAML tag; put quotes around text that begins with "!"`)
				return nil
			}
			node = n.Value
		default:
			return node
		}
	}
	if d.visits == maxReferences {
		d.add(key, "anchors refer to each other without end")
	}
	return nil
}

// entry is a key of a mapping, with its value.
type entry struct {
	name  string
	line  int
	value ast.Node
}

// entries lists a mapping's keys, then those that "<<" merges in.
func (d *decoder) entries(key string, node ast.Node, depth int) []entry {
	node = d.resolve(key, node)
	if node == nil || node.Type() == ast.NullType {
		return nil
	}
	mapping, ok := node.(*ast.MappingNode)
	if !ok {
		d.add(key, `must be a section of "key: value" lines, with a space after each colon`)
		return nil
	}
	if depth > maxNesting {
		d.add(key, "anchors refer to each other without end")
		return nil
	}
	var own, merged []entry
	seen := map[string]int{}
	for _, pair := range mapping.Values {
		if pair.Key.IsMergeKey() {
			sources := []ast.Node{pair.Value}
			if list, ok := pair.Value.(*ast.SequenceNode); ok {
				sources = list.Values
			}
			for _, source := range sources {
				merged = append(merged, d.entries(key, source, depth+1)...)
			}
			continue
		}
		name := d.resolve(key, pair.Key)
		if name == nil {
			continue
		}
		e := entry{name.GetToken().Value, lineOf(pair.Key), pair.Value}
		if first, twice := seen[e.name]; twice {
			d.origins[member(key, e.name)] = origin{line: e.line}
			d.add(member(key, e.name), fmt.Sprintf("is already set on line %d; keep one", first))
			continue
		}
		seen[e.name], own = e.line, append(own, e)
	}
	for _, e := range merged {
		if _, taken := seen[e.name]; !taken {
			seen[e.name], own = e.line, append(own, e)
		}
	}
	return own
}

func (d *decoder) section(known fields) reader {
	return func(key string, node ast.Node) {
		for _, e := range d.entries(key, node, 0) {
			if read, ok := known[e.name]; ok {
				d.origins[member(key, e.name)] = origin{line: e.line}
				read(member(key, e.name), e.value)
			} else {
				d.unknown(key, e, slices.Sorted(maps.Keys(known)))
			}
		}
	}
}

func (d *decoder) unknown(section string, e entry, known []string) {
	name, _, joined := strings.Cut(e.name, ":")
	problem := "unknown key; " + suggest(name, known)
	switch home := fullKeyOf(name); {
	case joined:
		problem = "needs a space after the colon"
	case home != "" && spelling.Misspelt(name, known) == "":
		problem = fmt.Sprintf("unknown key here; did you mean %s? Check the indentation", home)
	case e.value.Type() == ast.NullType && spelling.Guess(name, known) == "":
		name = mask // a stray word may be a secret
	}
	d.origins[member(section, name)] = origin{line: e.line}
	d.add(member(section, name), problem)
}

// list reads a sequence. A lone value stands for a list of one.
func list[T any](d *decoder, into *[]T, item func(*T) reader) reader {
	return func(key string, node ast.Node) {
		node = d.resolve(key, node)
		if node == nil || node.Type() == ast.NullType {
			return
		}
		nodes := []ast.Node{node}
		switch n := node.(type) {
		case *ast.SequenceNode:
			nodes = n.Values
		case *ast.MappingNode:
			d.add(key, `must be a list; begin each entry with "- "`)
			return
		}
		*into = make([]T, len(nodes))
		for i, n := range nodes {
			d.origins[index(key, i)] = origin{line: lineOf(n)}
			item(&(*into)[i])(index(key, i), n)
		}
	}
}

// scalar reads one value. An error of parse continues a sentence that begins with the value.
func scalar[T any](d *decoder, into *T, parse func(string) (T, error)) reader {
	return func(key string, node ast.Node) {
		text, ok := d.text(key, node)
		if !ok {
			return
		}
		value, err := parse(text)
		if err != nil {
			d.addValue(key, text, err.Error())
			return
		}
		*into = value
	}
}

// text returns a scalar as it is written, so that a key such as 0123 or 1e5 is not taken for a number.
func (d *decoder) text(key string, node ast.Node) (string, bool) {
	var written string
	switch n := d.resolve(key, node).(type) {
	case nil:
		return "", false
	case *ast.NullNode:
		d.add(key, "has no value; give it one or remove it")
		return "", false
	case *ast.LiteralNode:
		written = n.Value.Value
	case ast.ScalarNode:
		written = n.GetToken().Value
	default:
		d.add(key, "must be a single value, not a list or a section")
		return "", false
	}
	text, ok := d.expand(key, written)
	if text != written {
		d.origins[key] = origin{line: d.origins[key].line, written: written}
	}
	return strings.TrimSpace(text), ok
}

var reference = regexp.MustCompile(`\$\$\{|\$\{[A-Za-z_][A-Za-z0-9_]*\}|\$\{`)

// expand replaces each ${NAME} with the variable's value, and $${ with ${.
func (d *decoder) expand(key, written string) (string, bool) {
	before := len(d.problems)
	text := reference.ReplaceAllStringFunc(written, func(match string) string {
		switch match {
		case "$${":
			return "${"
		case "${":
			d.add(key, `has a malformed variable; write ${NAME}, or $${ for the characters "${"`)
			return ""
		}
		name := match[2 : len(match)-1]
		value, set := d.lookupEnv(name)
		if !set {
			d.add(key, fmt.Sprintf("the environment variable %s is not set", name))
		} else if match == written && strings.TrimSpace(value) == "" {
			d.add(key, fmt.Sprintf("the environment variable %s is empty", name))
		}
		return value
	})
	return text, len(d.problems) == before
}
