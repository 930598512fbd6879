package relay

import (
	"crypto/sha256"
	"encoding/binary"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/kvrouter/kvrouter/internal/cluster"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

// A follow-up may reach another gateway before the news of its response does, so it waits a little for that news.
const ownerWait, ownerPoll = 250 * time.Millisecond, 5 * time.Millisecond

// Owners remembers which replica has stored each response of the Responses API. Its methods are safe for concurrent use.
type Owners struct {
	cluster *cluster.Member
	known   *lru.Cache[uint64, cluster.Owner]
}

// NewOwners returns an empty Owners. The member is nil outside a cluster.
func NewOwners(member *cluster.Member) (*Owners, error) {
	known, err := lru.New[uint64, cluster.Owner](cluster.KeptOwners)
	return &Owners{cluster: member, known: known}, err
}

// Add notes a response that was made through another gateway.
func (o *Owners) Add(owner cluster.Owner) { o.known.Add(owner.Response, owner) }

// find looks for a response among the tenant's own. As far as a tenant can tell, those of others do not exist.
func (o *Owners) find(id, tenant string) (cluster.Owner, bool) {
	key := responseKey(id)
	for waited := time.Duration(0); ; waited += ownerPoll {
		if owner, ok := o.known.Get(key); ok && owner.Tenant == tenant {
			return owner, true
		}
		if waited >= ownerWait || o.cluster == nil || o.cluster.Status().Peers == 0 {
			return cluster.Owner{}, false
		}
		time.Sleep(ownerPoll)
	}
}

// claim notes that a replica has made a response for a job. The id is a JSON value.
func (o *Owners) claim(id []byte, replica string, j *job) {
	if len(id) <= len(`""`) || len(id) > maxRequestID || id[0] != '"' {
		return
	}
	key := responseKey(string(jsonscan.AppendUnescaped(nil, id[1:len(id)-1])))
	owner := cluster.Owner{Response: key, Replica: replica, Tenant: j.tenant, Session: j.session}
	if known, _ := o.known.Peek(key); known != owner {
		o.Add(owner)
		o.cluster.Own(owner)
	}
}

func responseKey(id string) uint64 {
	digest := sha256.Sum256([]byte(id))
	return binary.BigEndian.Uint64(digest[:])
}
