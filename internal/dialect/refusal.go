package dialect

// Refusal is an error that the gateway itself gives a client.
type Refusal struct {
	Status  int
	Code    string // one of a fixed set, since it is also a metric's label
	Message string
	Header  string // further header lines
}

func (r *Refusal) Error() string { return r.Message }
