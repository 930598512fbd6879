package inspect

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

const (
	maxParts     = 1000
	maxFormValue = 64 << 10
)

// ParseForm reads a multipart body, which stands for one media item. Of equal fields the last counts.
func ParseForm(body []byte, contentType string) (Request, error) {
	r := Request{Format: Form, body: body, Sequences: 1, Prompt: Prompt{Media: 1}}
	kind, parameters, err := mime.ParseMediaType(contentType)
	if r.boundary = parameters["boundary"]; err != nil || kind != "multipart/form-data" || r.boundary == "" {
		return r, errors.New("this route takes multipart/form-data, with a boundary in Content-Type")
	}
	return r, r.eachPart(func(part *multipart.Part) error {
		field, known := fieldOf([]byte(part.FormName()))
		if !known {
			return nil
		}
		value, err := io.ReadAll(io.LimitReader(part, maxFormValue))
		switch field {
		case Model:
			r.Model = string(value)
		case Stream:
			r.Stream = boolean(jsonscan.Quote(string(value)))
		case engineArguments:
			if len(value) == maxFormValue {
				return errors.New("vllm_xargs is larger than 64 KiB")
			}
			return checkEngineArguments(value)
		}
		return err
	})
}

func (r *Request) eachPart(visit func(*multipart.Part) error) error {
	parts := multipart.NewReader(bytes.NewReader(r.body), r.boundary)
	for range maxParts {
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a truncated form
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
		if err == nil && part.FormName() == keys[Model] {
			_, err = io.WriteString(w, model)
		} else if err == nil {
			_, err = io.Copy(w, part)
		}
		return err
	})
	_ = form.Close()
	return out.Bytes()
}
