package proxy

import (
	"crypto/sha256"
	"encoding/binary"
	"net/http"
	"time"

	"github.com/kvrouter/kvrouter/internal/cluster"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

// A follow-up may reach another gateway before the news of its response does.
const ownerWait, ownerPoll = 250 * time.Millisecond, 5 * time.Millisecond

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
	g, key := r.gateway, responseKey(r.responseID)
	mine := func() bool { found, ok := g.owners.Peek(key); return ok && found.Tenant == r.tenantName() }
	for end := g.now() + ownerWait; !mine() && g.cluster != nil && g.cluster.Status().Peers > 0 && g.now() < end; {
		time.Sleep(ownerPoll)
	}
	found, ok := g.owners.Get(key)
	if !ok || found.Tenant != r.tenantName() {
		return &refusal{status: http.StatusNotFound, reason: "response_not_found",
			message: "No response has this id. The gateway knows only those that were made lately through it or its cluster."}
	}
	r.owner, r.session = found.Replica, found.Session
	return nil
}

// claim notes a new response, given its id as JSON, before the client can learn of it.
func (a *attempt) claim(id []byte) {
	if r := a.request; r.route.is(stateful) && !r.route.is(light) && len(id) > len(`""`) && len(id) <= maxRequestID && id[0] == '"' {
		key := responseKey(string(jsonscan.AppendUnescaped(nil, id[1:len(id)-1])))
		o := cluster.Owner{Response: key, Replica: a.replica.id, Tenant: r.tenantName(), Session: r.session}
		if known, _ := r.gateway.owners.Peek(key); known != o {
			r.gateway.owners.Add(key, o)
			r.gateway.cluster.Own(o)
		}
	}
}

func responseKey(id string) uint64 {
	digest := sha256.Sum256([]byte(id))
	return binary.BigEndian.Uint64(digest[:])
}
