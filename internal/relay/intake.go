package relay

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/internal/tenant"
	"github.com/kvrouter/kvrouter/routing"
)

// intake reads a request and checks it, and so fills in its job.
type intake struct {
	*request
	tenant             *tenant.Tenant // nil if none are configured
	encoding, formType string
}

var intakeSteps = [...]func(*intake) *dialect.Refusal{
	(*intake).authenticate,
	(*intake).readHeaders,
	(*intake).checkPin,
	(*intake).admit,
	(*intake).readBody,
	(*intake).inspectBody,
	(*intake).findOwner,
	(*intake).chooseModel,
	(*intake).reserveTokens,
}

func (in *intake) run() *dialect.Refusal {
	for _, step := range intakeSteps {
		if refused := step(in); refused != nil {
			return refused
		}
	}
	return nil
}

// readHeaders keeps the header lines that go to replicas, and acts on those that are meant for the gateway.
func (in *intake) readHeaders() *dialect.Refusal {
	if in.client.foreignOrigin {
		return wrongOrigin()
	}
	j, h := &in.job, in.client.exchange.Header
	connection := h.Peek("Connection")
	j.headerLines = http1.AppendHeader(make([]byte, 0, len(h.RawHeaders())+64), "X-Request-Id", j.id)
	for key, value := range h.All() {
		switch string(key) {
		case "Authorization", "X-Api-Key", "Api-Key": // Azure's clients send their key twice, once as Api-Key.
			if in.tenant == nil {
				j.keyLines = http1.AppendHeader(j.keyLines, key, value)
			}
		case "Traceparent", "Tracestate":
			if !in.trace.started() {
				j.headerLines = http1.AppendHeader(j.headerLines, key, value)
			}
		case "Content-Encoding":
			if !bytes.EqualFold(value, []byte("identity")) {
				in.encoding = string(value)
			}
		case "X-Router-Hold":
			hold, err := strconv.ParseBool(string(value))
			if err != nil {
				return badRequest("X-Router-Hold must be true or false.")
			}
			j.holds = hold
		case "X-Router-Precision":
			j.pin = routing.Precision(strings.ToLower(string(value)))
		default:
			if !ownHeader(key, connection) && !privileged(key) {
				j.headerLines = http1.AppendHeader(j.headerLines, key, value)
			}
		}
	}
	j.namedSession = namedSession(h)
	j.session = j.namedSession
	if j.route.format == inspect.Form {
		in.formType = string(h.ContentType())
	}
	return nil
}

// checkPin checks the precision that the client asked for against its tenant's.
func (in *intake) checkPin() *dialect.Refusal {
	asked := in.job.pin
	if asked != "" && asked != routing.BF16 && asked != routing.FP8 {
		return badRequest("X-Router-Precision must be bf16 or fp8.")
	}
	if in.tenant == nil || in.tenant.Precision == "" {
		return nil
	}
	in.job.pin = in.tenant.Precision
	if asked != "" && asked != in.job.pin {
		return &dialect.Refusal{Status: http.StatusForbidden, Code: "pinned",
			Message: "This key is pinned to " + string(in.job.pin) + ", which X-Router-Precision cannot change."}
	}
	return nil
}

func (in *intake) readBody() *dialect.Refusal {
	limit := int(min(in.job.settings.Limits.Body, inspect.MaxBody))
	err := in.client.exchange.ReadBody(&in.raw, limit)
	if err == nil && in.encoding != "" {
		compressed := in.raw
		defer compressed.Release()
		in.raw = compressed.Derive()
		err = in.client.exchange.Decompress(&in.raw, compressed.Bytes, in.encoding, limit)
	}
	if err != nil {
		in.raw.Release()
		return unreadable(err, in.job.settings.Limits.Body)
	}
	in.job.bodyBytes = len(in.raw.Bytes)
	return nil
}

func (in *intake) inspectBody() *dialect.Refusal {
	j := &in.job
	var err error
	switch j.route.format {
	case inspect.Empty:
		j.body = emptyBody()
	case inspect.Form:
		j.body, err = inspect.ParseForm(in.raw.Bytes, in.formType)
	default:
		j.body, err = inspect.Parse(in.raw.Bytes, j.route.format)
	}
	if err != nil {
		return badRequest("The request cannot be read: " + err.Error() + ".")
	}
	if edit, needed := j.body.AskUsage(); needed {
		j.edits, in.answer.hideUsage = append(j.edits, edit), true
	}
	if j.route.format == inspect.Responses {
		j.responseID = j.body.Text(inspect.PreviousResponse)
		if in.tenant != nil && j.body.Value(inspect.RequestID) != nil {
			// This becomes the response's id, with which one tenant could overwrite another's response.
			j.edits = append(j.edits, inspect.Set(inspect.RequestID, jsonscan.Quote("resp_"+rand.Text())))
		}
	}
	return nil
}

func emptyBody() inspect.Request { return inspect.Request{Format: inspect.Empty, Sequences: 1} }

// findOwner ties a request that names a stored response to the replica that has it.
func (in *intake) findOwner() *dialect.Refusal {
	j := &in.job
	if j.responseID == "" {
		return nil
	}
	owner, found := in.relay.Owners.find(j.responseID, j.tenant)
	if !found {
		return &dialect.Refusal{Status: http.StatusNotFound, Code: "response_not_found",
			Message: "No response has this id. The gateway knows only those that were made lately through it or its cluster."}
	}
	j.owner, j.session = owner.Replica, owner.Session
	return nil
}

// chooseModel settles the model, and with it whose cache the prompt may share.
func (in *intake) chooseModel() *dialect.Refusal {
	j := &in.job
	asked := j.body.Model
	if j.session == 0 {
		j.session = j.body.Conversation
	}
	name := in.relay.aliasFor(&j.settings.Config, asked)
	j.model, j.split = resolveModel(&j.settings.Config, name, j.session)
	j.slo = j.settings.Routing.SLO.With(j.settings.ModelSLOs[j.model])
	if in.tenant != nil {
		j.slo, j.pools = j.slo.With(in.tenant.SLO), in.tenant.Pools
	}
	if j.model != asked {
		j.edits = append(j.edits, inspect.Set(inspect.Model, jsonscan.Quote(j.model)))
	}
	if j.route.format != inspect.Empty && !in.tenant.MayUse(name, j.settings.Aliases.Resolve(name)) {
		return &dialect.Refusal{Status: http.StatusForbidden, Code: "model_not_allowed",
			Message: fmt.Sprintf("This key may not use the model `%.200s`. GET /v1/models lists those that it may.", asked)}
	}
	salt := j.body.Value(inspect.CacheSalt)
	if in.tenant != nil && in.tenant.IsolateCache && !j.route.light {
		salt = jsonscan.Quote(in.tenant.Salt(salt))
		j.edits = append(j.edits, inspect.Set(inspect.CacheSalt, salt))
	}
	j.prompt = quarantine.Prompt{Fingerprint: j.body.Scope(j.model, salt), Blocks: j.body.Blocks}
	return nil
}
