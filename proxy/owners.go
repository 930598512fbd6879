package proxy

import (
	"net/http"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

// keptOwners is how many responses can be followed up.
const keptOwners = 100_000

// owner is where a response of the Responses API is kept, and for whom.
type owner struct {
	replica, tenant string
	session         uint64 // so that a split gives a follow-up the same model
}

func (r *request) tenantName() string {
	if r.tenant == nil {
		return ""
	}
	return r.tenant.Name
}

// findOwner ties a request that names a response to the replica that has it.
// Another tenant's response does not exist, as far as this one can tell.
func (r *request) findOwner() *refusal {
	if r.responseID == "" {
		return nil
	}
	found, ok := r.gateway.owners.Get(r.responseID)
	if !ok || found.tenant != r.tenantName() {
		return &refusal{status: http.StatusNotFound, reason: "response_not_found",
			message: "No response has this id. The gateway knows only those that were made through it since it started."}
	}
	r.owner, r.session = found.replica, found.session
	return nil
}

// claim notes a new response, given its id as JSON, before the client can learn of it.
func (a *attempt) claim(id []byte) {
	if r := a.request; r.route.is(stateful) && !r.route.is(light) && len(id) > len(`""`) && len(id) <= maxRequestID && id[0] == '"' {
		r.gateway.owners.Add(string(jsonscan.AppendUnescaped(nil, id[1:len(id)-1])), owner{a.replica.id, r.tenantName(), r.session})
	}
}
