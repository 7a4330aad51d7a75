package history

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"
)

// An event is an invocation or a completion: Jepsen's histories have a line for each.
type event struct {
	Index   int             `json:"index"`
	Time    time.Duration   `json:"time"`
	Type    Outcome         `json:"type"`
	Process int             `json:"process"`
	F       string          `json:"f"`
	Value   json.RawMessage `json:"value"`
	Op      int             `json:"op"`
	Node    int             `json:"node"`
	Error   string          `json:"error,omitempty"`
}

// Write writes ops in order of time, as JSON lines and as EDN. A value's EDN is its JSON with
// keywords for strings.
func Write[V any](ops []Op[V], jsonLines, edn io.Writer) error {
	var events []event
	for _, op := range ops {
		in, err := json.Marshal(op.In)
		if err != nil {
			return err
		}
		out, err := json.Marshal(op.Out)
		if err != nil {
			return err
		}
		e := event{Time: op.Start, Type: "invoke", Process: op.Process, F: op.F, Value: in, Op: op.ID, Node: op.Node}
		events = append(events, e)
		e.Time, e.Type, e.Value, e.Error = op.End, op.Outcome, out, op.Error
		events = append(events, e)
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.Time, b.Time) })

	j, d := bufio.NewWriter(jsonLines), bufio.NewWriter(edn)
	for i, e := range events {
		e.Index = i
		if err := json.NewEncoder(j).Encode(e); err != nil {
			return err
		}
		value, err := toEDN(e.Value)
		if err != nil {
			return err
		}
		fmt.Fprintf(d, "{:index %d, :time %d, :type :%s, :process %d, :f :%s, :value %s, :op %d, :node %d",
			e.Index, e.Time, e.Type, e.Process, e.F, value, e.Op, e.Node)
		if e.Error != "" {
			// EDN reads JSON's string escapes, but not Go's.
			text, err := json.Marshal(e.Error)
			if err != nil {
				return err
			}
			fmt.Fprintf(d, ", :error %s", text)
		}
		fmt.Fprintln(d, "}")
	}
	return cmp.Or(j.Flush(), d.Flush())
}

func toEDN(value []byte) ([]byte, error) {
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.UseNumber()
	var out []byte
	for opened := true; decoder.InputOffset() < int64(len(value)); {
		token, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		if !opened && token != json.Delim(']') && token != json.Delim('}') {
			out = append(out, ' ')
		}
		opened = token == json.Delim('[') || token == json.Delim('{')
		if text, ok := token.(string); ok {
			// JSON has to quote the keys of a map of numbers.
			if _, err := strconv.Atoi(text); err != nil {
				out = append(out, ':')
			}
		} else if token == nil {
			token = "nil"
		}
		out = fmt.Append(out, token)
	}
	return out, nil
}
