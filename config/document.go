package config

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

const (
	maxFileBytes = 1 << 20
	maxNesting   = 32
	maxKeys      = 5000 // in one section
)

// document is a file's YAML, not yet checked against the schema.
type document struct {
	root    ast.Node // nil if the file is empty
	anchors map[string]ast.Node
}

func readDocument(name string, data []byte) (document, error) {
	if len(data) > maxFileBytes {
		return document{}, fmt.Errorf("%s: the file is larger than 1 MiB", name)
	}
	text := plainText(data)
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return document{}, fmt.Errorf("%s: this is not UTF-8 text; save it as UTF-8", name)
	}
	tokens := rejoinColons(lexer.Tokenize(text))
	if err := checkShape(name, tokens); err != nil {
		return document{}, err
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return document{}, syntaxError(name, text, err)
	}
	doc := document{anchors: map[string]ast.Node{}}
	for _, part := range file.Docs {
		if part.Body == nil || part.Body.Type() == ast.DirectiveType {
			continue
		}
		if doc.root != nil {
			return document{}, fmt.Errorf(`%s:%d: a second YAML document begins; remove the "---" before it`, name, lineOf(part.Body))
		}
		doc.root = part.Body
		for _, node := range ast.Filter(ast.AnchorType, part.Body) {
			anchor, ok := node.(*ast.AnchorNode)
			if !ok {
				continue
			}
			label := anchor.Name.GetToken().Value
			if _, taken := doc.anchors[label]; taken {
				return document{}, fmt.Errorf("%s:%d: this anchor is already in use; give it another name", name, lineOf(anchor))
			}
			doc.anchors[label] = anchor.Value
		}
	}
	return doc, nil
}

// plainText undoes what editors add: UTF-16, a byte-order mark and other line endings.
func plainText(data []byte) string {
	text := string(data)
	for mark, order := range map[string]binary.ByteOrder{"\xff\xfe": binary.LittleEndian, "\xfe\xff": binary.BigEndian} {
		if bytes.HasPrefix(data, []byte(mark)) {
			units := make([]uint16, len(data)/2)
			for i := range units {
				units[i] = order.Uint16(data[2*i:])
			}
			text = string(utf16.Decode(units))
		}
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(text, "\ufeff"))
}

// rejoinColons corrects the lexer, which inside { } takes an entry such as [http://a:1] for a key and its value.
func rejoinColons(tokens token.Tokens) (joined token.Tokens) {
	var open []token.Type
	bare := func(t *token.Token) bool { return t.Indicator == token.NotIndicator }
	for i := 0; i < len(tokens); i++ {
		t := tokens[i]
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			open = append(open, t.Type)
		case token.SequenceEndType, token.MappingEndType:
			open = open[:max(0, len(open)-1)]
		}
		if len(open) > 0 && open[len(open)-1] == token.SequenceStartType && i+2 < len(tokens) && tokens[i+1].Type == token.MappingValueType {
			if rest := tokens[i+2]; bare(t) && bare(rest) && strings.HasPrefix(rest.Origin, rest.Value) {
				t, i = token.String(t.Value+":"+rest.Value, t.Origin+":"+rest.Origin, t.Position), i+2
			}
		}
		joined.Add(t)
	}
	return joined
}

// checkShape bounds nesting and the keys of a section, since the parser's work grows with the square of each.
func checkShape(name string, tokens token.Tokens) error {
	brackets, markers, line := 0, 0, 0
	keys := map[int]int{} // by indentation, since a list entry last began to their left
	for _, t := range tokens {
		if t.Position.Line != line {
			line, markers = t.Position.Line, 0
		}
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets--
		case token.SequenceEntryType, token.MappingKeyType:
			markers++
			maps.DeleteFunc(keys, func(column, _ int) bool { return column > t.Position.Column })
		case token.MappingValueType:
			if brackets == 0 && t.Prev != nil {
				keys[t.Prev.Position.Column]++
				if keys[t.Prev.Position.Column] > maxKeys {
					return fmt.Errorf("%s:%d: more than %d keys in one section", name, line, maxKeys)
				}
			}
		}
		if brackets+markers > maxNesting {
			return fmt.Errorf("%s:%d: nested more than %d levels deep", name, line, maxNesting)
		}
	}
	return nil
}

var bareVariable = regexp.MustCompile(`[\[{,]([^"']*[\s\[,])?\$\{`)

// syntaxError leaves out the excerpt that the parser adds, which could show a key.
func syntaxError(name, text string, err error) error {
	syntax, ok := errors.AsType[yaml.Error](err)
	if !ok || syntax.GetToken() == nil {
		return fmt.Errorf("%s: not valid YAML", name)
	}
	line, fix := syntax.GetToken().Position.Line, "check the indentation, quotes and brackets"
	if lines := strings.Split(text, "\n"); line >= 1 && line <= len(lines) {
		switch source := lines[line-1]; {
		case strings.HasPrefix(strings.TrimLeft(source, " "), "\t"):
			fix = "indent with spaces, not tabs"
		case strings.ContainsRune(source, '\u00a0'):
			fix = "replace the no-break space on this line with a plain one"
		case bareVariable.MatchString(source):
			fix = `inside [ ] and { }, put quotes around a variable: "${NAME}"`
		}
	}
	message, _, _ := strings.Cut(syntax.GetMessage(), `"`) // what it quotes is the file's text
	return fmt.Errorf("%s:%d: not valid YAML: %s; %s", name, line, strings.TrimSpace(message), fix)
}

func lineOf(node ast.Node) int {
	if t := node.GetToken(); t != nil {
		return t.Position.Line
	}
	return 0
}
