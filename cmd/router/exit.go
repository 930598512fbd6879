package main

// Exit codes other than 0.
const (
	exitFailed    = 1
	exitUsage     = 2 // wrong usage or configuration
	exitMissed    = 3 // an objective was missed
	exitUndecided = 4 // a canary has no verdict yet
)

// exitError is an error that chooses the exit code.
type exitError struct {
	error
	code int
}

func (e exitError) Unwrap() error { return e.error }

func usageError(err error) error { return exitError{err, exitUsage} }

// loggedError is an error that has gone to the log. It is not printed again, since that could wait for a full pipe for ever.
type loggedError struct{ error }
