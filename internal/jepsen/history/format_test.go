package history

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestWrite(t *testing.T) {
	raw := func(s string) json.RawMessage { return json.RawMessage(s) }
	ops := []Op[json.RawMessage]{
		{Call{0, 0, 1, "txn", 10, 40, OK, ""}, raw(`[["r",1,null]]`), raw(`[["r",1,[2,3]]]`)},
		{Call{1, 1, 2, "read", 20, 30, Unknown, `lost "it"`}, raw(`{"0":5,"to":[]}`), raw(`7`)},
	}
	var lines, edn strings.Builder
	if err := Write(ops, &lines, &edn); err != nil {
		t.Fatal(err)
	}
	want := `{:index 0, :time 10, :type :invoke, :process 0, :f :txn, :value [[:r 1 nil]], :op 0, :node 1}
{:index 1, :time 20, :type :invoke, :process 1, :f :read, :value {0 5 :to []}, :op 1, :node 2}
{:index 2, :time 30, :type :info, :process 1, :f :read, :value 7, :op 1, :node 2, :error "lost \"it\""}
{:index 3, :time 40, :type :ok, :process 0, :f :txn, :value [[:r 1 [2 3]]], :op 0, :node 1}
`
	if edn.String() != want {
		t.Errorf("EDN:\n%s", edn.String())
	}
	last := `{"index":3,"time":40,"type":"ok","process":0,"f":"txn","value":[["r",1,[2,3]]],"op":0,"node":1}` + "\n"
	if !strings.HasSuffix(lines.String(), last) {
		t.Errorf("JSON lines:\n%s", lines.String())
	}
}
