package pgerr

// MaxValueSize bounds the bytes of one value, as in PostgreSQL.
const MaxValueSize = 1<<30 - 1

// ErrTooLarge refuses a value of more than MaxValueSize bytes.
var ErrTooLarge = New(ProgramLimitExceeded, "requested length too large")

// Bounded returns a buffer that is being filled with the parts of a value, and panics with
// ErrTooLarge once it is past the limit. Printing has no other way to fail, and a small value can
// have an enormous text. The session recovers, and gives up its transaction.
func Bounded(buffer []byte) []byte {
	if len(buffer) > MaxValueSize {
		panic(ErrTooLarge)
	}
	return buffer
}
