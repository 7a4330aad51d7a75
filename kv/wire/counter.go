package wire

import "github.com/spandreldb/spandrel/internal/codec"

// A Sequence holds the parameters of a counter. Counters are outside
// transactions, and each lives under a key that is used for nothing else.
type Sequence struct {
	Start, Increment, Min, Max int64
	Cycle                      bool
}

// SequenceState is a counter's last value, and whether that was handed out.
type SequenceState struct {
	Last   int64
	Called bool
}

// Code writes or reads s.
func (s *SequenceState) Code(c *codec.Coder) {
	codec.Int64(c, &s.Last)
	c.Bool(&s.Called)
}

// counterVersion begins a stored counter.
const counterVersion = 1

// EncodeCounter returns the value that stores s.
func EncodeCounter(s SequenceState) []byte {
	c := codec.Encoder(nil)
	c.Version(counterVersion)
	s.Code(c)
	return c.Output()
}

// DecodeCounter reads what EncodeCounter wrote.
func DecodeCounter(data []byte) (s SequenceState, _ error) {
	c := codec.Decoder(data)
	c.Version(counterVersion)
	s.Code(c)
	return s, c.Err()
}

// Next returns the state after one more value is handed out, and whether there is one.
func (q Sequence) Next(s SequenceState) (SequenceState, bool) {
	next := s.Last + q.Increment
	switch {
	case !s.Called:
		next = s.Last
	case q.Increment > 0 && (next > q.Max || next < s.Last):
		return SequenceState{q.Min, true}, q.Cycle
	case q.Increment < 0 && (next < q.Min || next > s.Last):
		return SequenceState{q.Max, true}, q.Cycle
	}
	return SequenceState{next, true}, true
}

// A CounterAction is what a Counter operation does.
type CounterAction uint8

// The actions.
const (
	Advance CounterAction = iota
	Set
	Peek
)

// Counter acts on the counter under Name. Repeating it at worst skips a value.
type Counter struct {
	Name     []byte
	Action   CounterAction
	Sequence Sequence

	State SequenceState // given to Set, and returned by all
	Left  int64         // how many more values are in the log; returned by Peek
}

// Key implements Op.
func (o *Counter) Key() []byte { return o.Name }
func (*Counter) kind() kind    { return kindCounter }

func (o *Counter) reply(c *codec.Coder) {
	o.State.Code(c)
	codec.Int64(c, &o.Left)
}

func (o *Counter) request(c *codec.Coder) {
	c.Bytes(&o.Name)
	codec.Uint(c, &o.Action)
	codec.Int64(c, &o.Sequence.Start)
	codec.Int64(c, &o.Sequence.Increment)
	codec.Int64(c, &o.Sequence.Min)
	codec.Int64(c, &o.Sequence.Max)
	c.Bool(&o.Sequence.Cycle)
	o.State.Code(c)
}
