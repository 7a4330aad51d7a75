package replica

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newFollower returns a replica with no Raft group, which is fed by applyAll.
func newFollower(t *testing.T) *Replica { return newFollowerOn(t, vfs.NewMem()) }

func newFollowerOn(t *testing.T, fs vfs.FS) *Replica {
	fatal := func(err error) { t.Fatal(err) }
	engine, err := mvcc.Open(mvcc.Config{Dir: "data", FS: fs, Memory: 1 << 20, Logger: slog.New(slog.DiscardHandler), Fatal: fatal})
	must(t, err)
	t.Cleanup(func() { must(t, engine.Close()) })
	env := &Env{Self: 1, Clock: clock.New(nil), Engine: engine, Fatal: fatal, Changed: func() {}}
	must(t, Found(env, 2))
	r, err := open(env, 2)
	must(t, err)
	return r
}

func (r *Replica) applyAll(commands ...command) {
	at, encoded := r.Applied(), [][]byte{}
	for _, cmd := range commands {
		encoded = append(encoded, cmd.encode())
	}
	at.Index++
	r.Apply(at, encoded)
}

func writing(key string, at clock.Timestamp) wire.Prepare {
	return wire.Prepare{
		Participant: wire.Participant{Attempt: wire.Attempt{Gateway: 1, At: at}, Anchor: []byte(key)},
		Items:       []wire.Item{{Key: []byte(key), Change: wire.Put}},
	}
}

// R2.
func TestACommandUnderAnotherLeaseIsVoid(t *testing.T) {
	r := newFollower(t)
	commit := func(key string, under uint64) command {
		return command{kind: kindCommit, under: under, stamp: 5, prepare: writing(key, 1)}
	}
	r.applyAll(
		command{kind: kindLease, lease: lease{Number: 1, Expiry: 10}},
		commit("earlier", 0), commit("current", 1),
		command{kind: kindYield, under: 1, stamp: 6},
		commit("yielded", 1),
	)
	reader := r.env.Engine.Reader()
	for key, want := range map[string]bool{"earlier": false, "current": true, "yielded": false} {
		value, err := reader.Get([]byte(key), 9)
		_, logged, outcomeErr := r.outcome(writing(key, 1).Participant)
		if must(t, errors.Join(err, outcomeErr)); value.Found != want || logged != want {
			t.Errorf("%s: written is %v and logged is %v, want %v", key, value.Found, logged, want)
		}
	}
	must(t, reader.Close())
}

// T7.
func TestARefusalLastsUntilItsGatewayIsDone(t *testing.T) {
	const ahead = 1 << 60 // of a clock that has just restarted
	r, late := newFollower(t), writing("k", ahead)
	late.Ceiling = 2 * ahead
	r.applyAll(command{kind: kindResolve, prepare: late})
	for _, step := range []struct {
		settled []wire.Attempt
		want    error
	}{
		{nil, wire.ErrTryAgain},
		{[]wire.Attempt{{Gateway: 1, At: ahead}, {Gateway: 2, At: ahead + 1}}, wire.ErrTryAgain},
		{[]wire.Attempt{{Gateway: 1, At: ahead + 1}}, nil},
	} {
		r.applyAll(command{kind: kindForget, settled: step.settled})
		r.Lead(9)
		if err := r.admit(r.tenure, newIntent(&late), 1); !errors.Is(err, step.want) {
			t.Errorf("after forgetting before %v, the prepare got %v, want %v", step.settled, err, step.want)
		}
	}
}

func TestFlushWritesOnlyIfTheIndexIsNotDurable(t *testing.T) {
	r := newFollower(t)
	flush := func(index uint64) (durable uint64) {
		must(t, r.Flush(index))
		stored, err := r.env.Engine.GetDurable(appendTable(nil, stateTable, r.id))
		must(t, err)
		s, err := readState(stored)
		must(t, err)
		return s.Position.Index
	}
	first := r.Applied().Index
	r.applyAll()
	r.applyAll()
	if got := flush(first); got != first {
		t.Errorf("index %d is durable, want %d still", got, first)
	}
	if got := flush(first + 1); got != first+2 {
		t.Errorf("index %d is durable, want %d", got, first+2)
	}
}

func TestFlushGoesOnPastADamagedFile(t *testing.T) {
	fs := vfs.NewMem()
	r := newFollowerOn(t, fs)
	r.applyAll()
	must(t, r.env.Engine.Flush())
	names, err := fs.List("data")
	must(t, err)
	for _, name := range names {
		if strings.HasSuffix(name, ".sst") {
			file, err := fs.OpenReadWrite("data/"+name, vfs.WriteCategoryUnspecified)
			must(t, err)
			_, err = file.WriteAt([]byte("damage"), 0)
			must(t, errors.Join(err, file.Close()))
		}
	}
	r.applyAll()
	must(t, r.Flush(r.Applied().Index))
	if len(r.env.Engine.Damaged()) == 0 {
		t.Error("the damage went unnoticed")
	}
}
