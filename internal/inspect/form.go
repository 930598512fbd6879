package inspect

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"regexp"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

const (
	maxParts     = 1000
	maxFormValue = 64 << 10
)

// ParseForm reads a multipart body, which stands for one media item.
// It refuses a form in which vLLM's parser might find another model or other engine arguments than it does.
func ParseForm(body []byte, contentType string) (Request, error) {
	r := Request{Format: Form, body: body, Sequences: 1, Prompt: Prompt{Media: 1}}
	kind, parameters, err := mime.ParseMediaType(contentType)
	r.boundary = parameters["boundary"]
	if err != nil || kind != "multipart/form-data" || r.boundary == "" {
		return r, errors.New("this route takes multipart/form-data, with a boundary in Content-Type")
	}
	if !slices.Contains([]string{"", "utf-8", "utf8", "us-ascii", "iso-8859-1"}, strings.ToLower(parameters["charset"])) {
		return r, errors.New("the form's charset must be UTF-8")
	}
	err = r.eachPart(r.readPart)
	return r, err
}

// encodedName finds RFC 2231's name*, which parsers read differently.
var encodedName = regexp.MustCompile(`(?i);\s*name\*`)

func (r *Request) readPart(part *multipart.Part) error {
	if disposition := part.Header["Content-Disposition"]; len(disposition) != 1 || part.FormName() == "" || encodedName.MatchString(disposition[0]) {
		return errors.New(`each part of the form needs one header such as Content-Disposition: form-data; name="model"`)
	}
	if part.FormName() == "file" {
		hash := xxh3.New()
		_, _ = io.Copy(hash, part) // if it is cut short, so is the form
		r.Conversation = hash.Sum64()
	}
	field := Field(part.FormName())
	if field != Model && field != Stream && field != engineArguments {
		return nil
	}
	value, _ := io.ReadAll(io.LimitReader(part, maxFormValue))
	switch field {
	case Model:
		if r.Model != "" && r.Model != string(value) {
			return errors.New("the form names two models")
		}
		r.Model = string(value)
	case Stream:
		r.Stream = boolean(jsonscan.Quote(string(value)))
	case engineArguments:
		if len(value) == maxFormValue || len(value) > 0 && !json.Valid(value) {
			return errors.New("vllm_xargs must be JSON of less than 64 KiB")
		}
		return checkEngineArguments(value)
	}
	return nil
}

func (r *Request) eachPart(visit func(*multipart.Part) error) error {
	parts := multipart.NewReader(bytes.NewReader(r.body), r.boundary)
	for range maxParts {
		part, err := parts.NextRawPart()
		if err == io.EOF { // a wrapped EOF is a truncated form
			return nil
		}
		if err != nil {
			return errors.New("the multipart form is malformed or cut short") // the parser's own message quotes the body
		}
		if err := visit(part); err != nil {
			return err
		}
	}
	return fmt.Errorf("the form has %d parts or more", maxParts)
}

// formWith returns a copy of the form that names another model.
func (r *Request) formWith(model string) []byte {
	out := bytes.NewBuffer(make([]byte, 0, len(r.body)+len(model)))
	form := multipart.NewWriter(out)
	if form.SetBoundary(r.boundary) != nil {
		return r.body // the replica will say that it does not know the alias
	}
	_ = r.eachPart(func(part *multipart.Part) error { // it has been read before, and a buffer does not fail
		w, err := form.CreatePart(part.Header)
		if err == nil && part.FormName() == string(Model) {
			_, err = io.WriteString(w, model)
		} else if err == nil {
			_, err = io.Copy(w, part)
		}
		return err
	})
	_ = form.Close()
	return out.Bytes()
}
