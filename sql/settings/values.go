package settings

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// Characteristics are what BEGIN and SET TRANSACTION choose.
type Characteristics struct {
	Isolation            txn.Isolation
	ReadOnly, Deferrable bool
	level                string // as it was asked for
}

// Chosen reports whether the isolation level was asked for, and is not just the default of Spandrel.
func (c Characteristics) Chosen() bool { return c.level != "" }

// Effects are the parameters that the engine acts on, ready to use. Only Values writes them.
type Effects struct {
	Transaction, Defaults Characteristics
	Optimistic            bool
	ReadAt                txn.Past
	PlanSeed              uint64

	StatementTimeout, LockTimeout, TransactionTimeout time.Duration
	IdleInTransactionTimeout, IdleSessionTimeout      time.Duration

	SlowStatement time.Duration // negative if none is logged

	SearchPath                 []string // with "$user" as it was written
	SessionUser, Role          string   // Role is "none" unless it was set
	ApplicationName            string
	MinSeverity                Severity
	CheckBodies                bool
	RowSecurity, RestrictViews bool
	RestrictForeign            bool
	Replica                    bool // session_replication_role is replica
}

// Values are the parameters of one session. Changes are undone with the transaction that made them.
type Values struct {
	Effects
	// Cluster, if set, holds the values of the cluster's settings.
	Cluster *txn.DB

	env    *types.Env
	states map[*Setting]state // those that ever left their defaults
	custom map[string]*Setting
	undo   []change

	reportedAt uint64 // env.Changes, at the last Report
	told       map[*Setting]string
}

type state struct {
	value   string
	lasting string // the value once the transaction commits
	reset   string // the value that RESET restores
}

type change struct {
	setting *Setting
	before  state
}

// New returns the defaults, which it also applies to env.
func New(env *types.Env) *Values {
	v := &Values{env: env, states: map[*Setting]state{}, custom: map[string]*Setting{}, told: map[*Setting]string{}}
	for _, s := range table {
		if s.apply != nil {
			_, _ = s.apply(v, v.state(s).value) // Invariant 2.
		}
	}
	v.Transaction.level, v.Defaults.level = "", ""
	return v
}

var customName = regexp.MustCompile(`^[\pL_][\pL\pN_$]*(\.[\pL_][\pL\pN_$]*)+$`)

// Lookup finds a parameter, in any case.
func (v *Values) Lookup(name string) (*Setting, error) {
	key := strings.ToLower(name)
	if s := byName[key]; s != nil {
		return s, nil
	}
	if s := v.custom[key]; s != nil {
		return s, nil
	}
	return nil, pgerr.New(pgerr.UndefinedObject, `unrecognized configuration parameter "%s"`, name)
}

// Define is Lookup, but makes up an application's own parameter, whose name has a dot.
func (v *Values) Define(name string) (*Setting, error) {
	s, err := v.Lookup(name)
	if err == nil || !strings.Contains(name, ".") {
		return s, err
	}
	key := strings.ToLower(name)
	if !customName.MatchString(name) || strings.HasPrefix(key, "spandrel.") {
		return nil, pgerr.New(pgerr.InvalidName, `invalid configuration parameter name "%s"`, name)
	}
	s = &Setting{Name: strings.Clone(name), Kind: String, Context: User}
	v.custom[strings.Clone(key)] = s
	return s, nil
}

// All returns the built-in parameters in order of name.
func All() []*Setting {
	all := make([]*Setting, 0, len(byName))
	for _, key := range slices.Sorted(maps.Keys(byName)) {
		all = append(all, byName[key])
	}
	return all
}

func (v *Values) state(s *Setting) state {
	st, ok := v.states[s]
	if !ok {
		st = state{s.Default, s.Default, s.Default}
	}
	if s.show != nil {
		st.value = s.show(v)
	}
	return st
}

// Get returns a parameter's value, in its own unit.
func (v *Values) Get(s *Setting) string { return v.state(s).value }

// Show returns a parameter's value as SHOW prints it.
func (v *Values) Show(s *Setting) string { return s.display(v.Get(s)) }

// ResetValue returns what RESET would set.
func (v *Values) ResetValue(s *Setting) string { return v.state(s).reset }

// Scope says how long a change lasts.
type Scope uint8

// The scopes.
const (
	Local   Scope = iota // until the transaction ends
	Session              // until the next change
	Startup              // as Session, and RESET returns to it
)

// Set changes a parameter. The caller has checked the user's right to.
func (v *Values) Set(s *Setting, text string, scope Scope) error {
	before := v.state(s)
	value, err := s.normalize(strings.Clone(text))
	if err == nil && s.apply != nil {
		value, err = s.apply(v, value)
	}
	if err != nil {
		return err
	}
	after := before
	if after.value = value; scope >= Session {
		after.lasting = value
	}
	if scope == Startup {
		after.reset = value
	} else {
		v.undo = append(v.undo, change{s, before})
	}
	v.store(s, after)
	return nil
}

func (v *Values) store(s *Setting, st state) {
	v.env.Changes++
	v.states[s] = st
}

func (v *Values) restore(s *Setting, st state) {
	if s.apply != nil {
		_, _ = s.apply(v, st.value) // Invariant 2.
	}
	v.store(s, st)
}

// ResetAll does RESET ALL.
func (v *Values) ResetAll() {
	for s, st := range v.states {
		if s.flags&keptByResetAll == 0 && (st.value != st.reset || st.lasting != st.reset) {
			v.undo = append(v.undo, change{s, st})
			v.restore(s, state{st.reset, st.reset, st.reset})
		}
	}
}

// A Mark is a point in a transaction's changes. The zero Mark is its start.
type Mark int

// Mark returns the present point.
func (v *Values) Mark() Mark { return Mark(len(v.undo)) }

// RollbackTo undoes the changes since mark.
func (v *Values) RollbackTo(mark Mark) {
	for _, c := range slices.Backward(v.undo[mark:]) {
		v.restore(c.setting, c.before)
	}
	v.undo = v.undo[:mark]
}

// Begin gives a new transaction the session's default characteristics.
func (v *Values) Begin() { v.Transaction = v.Defaults }

// Commit keeps the transaction's changes, but for the local ones.
func (v *Values) Commit() {
	for _, c := range v.undo {
		if st := v.state(c.setting); st.value != st.lasting {
			st.value = st.lasting
			v.restore(c.setting, st)
		}
	}
	v.undo = v.undo[:0]
}

// Unreported tells whether Report may have something to say.
func (v *Values) Unreported() bool { return v.reportedAt != v.env.Changes }

// Report calls tell with each parameter that clients track, if its value is new to this one.
func (v *Values) Report(tell func(name, value string)) {
	v.reportedAt = v.env.Changes
	for _, s := range table {
		if s.flags&reported == 0 {
			continue
		}
		if old, ok := v.told[s]; !ok || old != v.Get(s) {
			v.told[s] = v.Get(s)
			tell(s.Name, v.Show(s))
		}
	}
}

// SetSuperuser sets is_superuser, which follows the role and so needs no undoing.
func (v *Values) SetSuperuser(is bool) {
	if value := formatBool(is); value != v.Get(IsSuperuser) {
		v.store(IsSuperuser, state{value, value, value})
	}
}
