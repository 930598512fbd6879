package discovery

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// longestRetryAfter keeps one wrong answer from stopping discovery for hours.
const longestRetryAfter = 5 * time.Minute

// apiStatus holds the fields that are used of a Kubernetes Status, which describes a failure.
type apiStatus struct {
	Code    int
	Message string
	Details struct{ RetryAfterSeconds int32 }
}

// apiError is a refusal by the API server.
type apiError struct {
	error
	retryAfter time.Duration
}

// asError takes the reply's Retry-After header, which may be empty, a number of seconds or a date.
func (s apiStatus) asError(retryAfter string) apiError {
	seconds, _ := strconv.ParseInt(retryAfter, 10, 32)
	wait := time.Duration(max(seconds, int64(s.Details.RetryAfterSeconds))) * time.Second
	if at, err := http.ParseTime(retryAfter); err == nil {
		wait = max(wait, time.Until(at))
	}
	return apiError{fmt.Errorf("the API server answers %d: %s", s.Code, cmp.Or(s.Message, http.StatusText(s.Code))), min(wait, longestRetryAfter)}
}
