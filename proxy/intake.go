package proxy

import (
	"crypto/rand"
	"fmt"
	"net/http"

	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/quarantine"
)

// intake is the steps from a request's header to its first attempt. Any may refuse it.
var intake = [...]func(*request) *refusal{
	(*request).readHeaders,
	(*request).enterTenant,
	(*request).readBody,
	(*request).inspectBody,
	(*request).findOwner,
	(*request).chooseModel,
	(*request).reserveTokens,
}

func (r *request) readBody() *refusal {
	limit := int(min(r.settings.Limits.Body, inspect.MaxBody))
	err := r.client.ReadBody(&r.raw, limit)
	if err == nil && r.encoding != "" {
		compressed := r.raw
		defer compressed.Release()
		r.raw = r.gateway.memory.New()
		err = http1.Decompress(&r.raw, compressed.Bytes, r.encoding, limit)
	}
	if err != nil {
		r.raw.Release()
		return r.unreadable(err)
	}
	return nil
}

func (r *request) inspectBody() *refusal {
	var err error
	switch r.route.format {
	case inspect.Empty:
		r.body = inspect.Request{Format: inspect.Empty, Sequences: 1}
	case inspect.Form:
		r.body, err = inspect.ParseForm(r.raw.Bytes, r.formType)
	default:
		r.body, err = inspect.Parse(r.raw.Bytes, r.route.format)
	}
	if err != nil {
		return badRequest("The request cannot be read: " + err.Error() + ".")
	}
	if edit, needed := r.body.AskUsage(); needed {
		r.edits, r.hideUsage = append(r.edits, edit), true
	}
	if r.route.format == inspect.Responses {
		r.responseID = r.body.Text(inspect.PreviousResponse)
		if r.tenant != nil && r.body.Value(inspect.RequestID) != nil {
			// It becomes the response's id, with which one tenant could overwrite another's.
			r.edits = append(r.edits, inspect.Set(inspect.RequestID, jsonscan.Quote("resp_"+rand.Text())))
		}
	}
	return nil
}

// chooseModel settles the model, and with it whose cache the prompt may share.
func (r *request) chooseModel() *refusal {
	asked := r.body.Model
	if r.session == 0 {
		r.session = r.body.Conversation
	}
	if r.model = r.settings.resolve(asked, r.session); r.model != asked {
		r.edits = append(r.edits, inspect.Set(inspect.Model, jsonscan.Quote(r.model)))
	}
	if r.route.format != inspect.Empty && !r.tenant.mayUse(asked, r.settings.Aliases.Resolve(asked)) {
		return &refusal{status: http.StatusForbidden, reason: "model_not_allowed",
			message: fmt.Sprintf("This key may not use the model `%.200s`. GET /v1/models lists those that it may.", asked)}
	}
	salt := r.body.Value(inspect.CacheSalt)
	if r.tenant != nil && r.tenant.IsolateCache && !r.route.is(light) {
		salt = r.tenant.salt(salt)
		r.edits = append(r.edits, inspect.Set(inspect.CacheSalt, salt))
	}
	r.prompt = quarantine.Prompt{Fingerprint: r.body.Scope(r.model, salt), Blocks: r.body.Blocks}
	return nil
}
