package catalog

import (
	"context"
	"errors"
	"slices"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/txn"
)

// The classes of txn.Object that the catalog locks.
const (
	lockClasses = 0xca00
	// ObjectClass locks the object whose OID is the ID, as statements lock tables.
	ObjectClass = lockClasses + iota
	// descriptorClass queues those who edit one object under a lock that admits several.
	descriptorClass
	// nameClass queues those who take one name.
	nameClass
	// commitClass is locked by every commit that changes the catalog, for its invalidation.
	commitClass
	// presenceClass is held on a database by every session in it, and on a temporary schema by its own.
	presenceClass
)

// A View is a session's window on the catalog. Its embedded Snapshot holds the
// transaction's own changes, and moves on at each statement and each lock.
type View struct {
	*Snapshot
	// KeepSettings, if set, returns what undoes the changes that are made to the session's settings from then on.
	KeepSettings func() (restore func())

	catalog             *Catalog
	presence            *txn.Session
	scope               Scope
	path                []string // as set; scope.path holds it in one piece
	acting, maintaining int
	stored              int // counts the stored texts being read
	session             OID // the session user

	tx        *txn.Txn
	base      *Snapshot // what the edits are applied to
	edits     []edit
	allocated []StorageID
	recording *Stamp
	atEnd     func()
}

// An edit is a change that the transaction has made.
type edit struct {
	change
	// past marks no change, but the older descriptor that a read falls back on (S2).
	past bool
	// replaces is the version of the committed descriptor that was edited.
	replaces txn.Timestamp
}

// A Scope is all that decides, besides the catalog, what a statement's names mean and whether it is allowed.
type Scope struct {
	database, user, temp OID
	path                 string
	guards               Guards
}

// Guards are the settings with which a client, such as pg_dump, has some reads refused.
type Guards struct {
	// Policies refuses a table whose rows they would limit, Views any view that a user defined, and Foreign any foreign table.
	Policies, Views, Foreign bool
}

// SetGuards sets the session's guards.
func (v *View) SetGuards(g Guards) { v.scope.guards = g }

// Guards returns the session's guards.
func (v *View) Guards() Guards { return v.scope.guards }

// Connect opens a view for a role that has been authenticated. The caller must Close it.
func (c *Catalog) Connect(ctx context.Context, database, role string) (*View, error) {
	v := &View{catalog: c, presence: c.db.NewSession()}
	if err := v.connect(ctx, database, role); err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

func (v *View) connect(ctx context.Context, database, role string) error {
	if err := v.Refresh(ctx); err != nil {
		return err
	}
	oid := v.Lookup(Databases, 0, database)
	if err := v.attend(ctx, oid); err != nil {
		return err
	}
	d, r := Get[*Database](v.Snapshot, oid), v.RoleNamed(role)
	switch {
	case r == nil:
		return pgerr.New(pgerr.InvalidAuthorizationSpecification, "role %q does not exist", role)
	case !r.Login:
		return pgerr.New(pgerr.InvalidAuthorizationSpecification, "role %q is not permitted to log in", role)
	case d == nil:
		return pgerr.New(pgerr.InvalidCatalogName, "database %q does not exist", database)
	case d.NoConnections:
		return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "database %q is not currently accepting connections", database)
	}
	v.scope, v.session = Scope{database: oid, user: r.OID}, r.OID
	v.SetSearchPath([]string{"$user", "public"})
	return v.Check(d, Connect)
}

func (v *View) attend(ctx context.Context, database OID) error {
	if err := v.presence.Attend(ctx, presenceIn(database)); err != nil {
		return err
	}
	return v.Refresh(ctx)
}

// Visit is Connect for work that the node does of its own accord, whether or not the role may log in.
func (c *Catalog) Visit(ctx context.Context, database, role OID) (*View, error) {
	v := &View{catalog: c, presence: c.db.NewSession(), scope: Scope{database: database, user: role}, session: role}
	err := v.attend(ctx, database)
	if err == nil && v.Database() == nil {
		err = pgerr.New(pgerr.InvalidCatalogName, "database with OID %d does not exist", database)
	}
	if err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

// Close leaves the database.
func (v *View) Close() { v.presence.Close() }

// Catalog returns the node's catalog.
func (v *View) Catalog() *Catalog { return v.catalog }

// Scope returns a key for caches of plans.
func (v *View) Scope() Scope { return v.scope }

// Database returns the session's database.
func (v *View) Database() *Database { return Get[*Database](v.Snapshot, v.scope.database) }

// User returns the role whose privileges count: current_user.
func (v *View) User() OID { return v.scope.user }

// SetUser changes current_user. The caller has checked that it may.
func (v *View) SetUser(role OID) {
	if v.acting == 0 {
		v.scope.user = role
	}
}

// ActAs makes a role the current user until stop is called, whatever SetUser says meanwhile.
func (v *View) ActAs(role OID) (stop func()) {
	user := v.scope.user
	v.scope.user, v.acting = role, v.acting+1
	return func() { v.scope.user, v.acting = user, v.acting-1 }
}

// Maintain is ActAs for running an owner's code on behalf of another, as an index build does. That code may leave nothing in the session.
func (v *View) Maintain(owner OID) (stop func()) {
	stopActing := v.ActAs(owner)
	v.maintaining++
	restore := func() {}
	if v.KeepSettings != nil {
		restore = v.KeepSettings()
	}
	return func() { stopActing(); v.maintaining--; restore() }
}

// Maintaining reports whether Maintain is in force.
func (v *View) Maintaining() bool { return v.maintaining > 0 }

// CheckUnrestricted refuses an action while Maintain is in force.
func (v *View) CheckUnrestricted(action string) error {
	if v.Maintaining() {
		return pgerr.New(pgerr.InsufficientPrivilege, "cannot %s within security-restricted operation", action)
	}
	return nil
}

// Acting reports whether ActAs is in force.
func (v *View) Acting() bool { return v.acting > 0 }

// SessionUser returns session_user.
func (v *View) SessionUser() OID { return v.session }

// SetSessionUser changes session_user. The caller has checked that it may.
func (v *View) SetSessionUser(role OID) { v.session = role }

// Txn returns the transaction given to Begin.
func (v *View) Txn() *txn.Txn { return v.tx }

// Begin joins a transaction, which must be ended through Commit or Rollback.
func (v *View) Begin(tx *txn.Txn) { v.tx = tx }

// Refresh brings in what others have committed. When there is nothing, it costs two atomic loads.
func (v *View) Refresh(ctx context.Context) error {
	current, err := v.catalog.current(ctx)
	if err != nil || current.Snapshot == v.base {
		return err
	}
	return v.rebase(current.Snapshot)
}

func (v *View) rebase(base *Snapshot) error {
	if temp := v.scope.temp; temp != 0 && v.base.Object(temp) != nil && base.Object(temp) == nil {
		// Another node has taken the session for dead. Its names must not quietly come to mean other tables.
		return txn.ErrLocksLost
	}
	if len(v.edits) == 0 {
		v.base, v.Snapshot = base, base
		return nil
	}
	changes := make([]change, len(v.edits))
	for i, e := range v.edits {
		changes[i] = e.change
	}
	next, err := base.with(changes)
	if err != nil {
		return errors.Join(txn.ErrSerialization, err)
	}
	v.base, v.Snapshot = base, next
	return nil
}

// A Mark is the catalog's part of a savepoint.
type Mark struct {
	base, snapshot   *Snapshot
	edits, allocated int
}

// Mark marks the present.
func (v *View) Mark() Mark { return Mark{v.base, v.Snapshot, len(v.edits), len(v.allocated)} }

// AllocatedSince reports whether some storage is the transaction's own, and newer than m.
func (v *View) AllocatedSince(m Mark, id StorageID) bool {
	return slices.Contains(v.allocated[m.allocated:], id)
}

// Restore undoes the changes since m.
func (v *View) Restore(m Mark) {
	if len(v.edits) > m.edits {
		v.base, v.Snapshot, v.edits = m.base, m.snapshot, v.edits[:m.edits]
	}
}

// Rollback rolls the transaction back, if it has not ended.
func (v *View) Rollback() {
	if v.tx != nil {
		v.tx.Rollback()
		v.catalog.abandon(v.allocated)
		v.end()
	}
}

func (v *View) end() {
	v.tx, v.Snapshot, v.edits, v.allocated = nil, v.base, nil, nil
	if f := v.atEnd; f != nil {
		v.atEnd = nil
		f()
	}
}

// AtEnd has f called once the transaction has ended, however it does.
func (v *View) AtEnd(f func()) {
	earlier := v.atEnd
	if v.atEnd = f; earlier != nil {
		v.atEnd = func() { earlier(); f() }
	}
}

// Lock locks an object until the transaction ends, and refreshes the view.
func (v *View) Lock(ctx context.Context, oid OID, mode txn.ObjectMode, wait txn.Wait) error {
	return v.lock(ctx, txn.Object{Class: ObjectClass, ID: uint64(oid)}, mode, wait)
}

func (v *View) lock(ctx context.Context, object txn.Object, mode txn.ObjectMode, wait txn.Wait) error {
	if err := v.tx.LockObject(ctx, object, mode, wait); err != nil {
		return err
	}
	return v.Refresh(ctx)
}

// Relation finds and locks a relation for a statement that reads or writes its rows.
func (v *View) Relation(ctx context.Context, name Name, mode txn.ObjectMode) (*Relation, error) {
	oid, err := v.LockNamed(ctx, name, mode, txn.Block)
	if err != nil {
		return nil, err
	}
	if oid == 0 {
		return nil, UndefinedRelation(name)
	}
	if v.RelationByOID(oid) == nil {
		return nil, pgerr.New(pgerr.WrongObjectType, "cannot open relation %q", name.Name).
			WithDetail("This operation is not supported for indexes.")
	}
	return v.OpenRelation(ctx, oid, mode)
}

// UndefinedRelation returns the error for a name that no relation has.
func UndefinedRelation(name Name) error {
	return pgerr.New(pgerr.UndefinedTable, "relation %q does not exist", name.String())
}

// LockNamed finds a relation or an index, and locks the relation. It returns zero if there is none.
func (v *View) LockNamed(ctx context.Context, name Name, mode txn.ObjectMode, wait txn.Wait) (OID, error) {
	var locked OID
	for {
		// The name may pass to another relation during the wait.
		oid, err := v.Find(Relations, name)
		if err != nil || oid == locked || oid < FirstUserOID {
			return oid, err
		}
		if err := v.Lock(ctx, v.Object(oid).Head().OID, mode, wait); err != nil {
			return 0, err
		}
		locked = oid
	}
}

// OpenRelation is Relation by OID.
func (v *View) OpenRelation(ctx context.Context, oid OID, mode txn.ObjectMode) (*Relation, error) {
	if oid >= FirstUserOID {
		if err := v.Lock(ctx, oid, mode, txn.Block); err != nil {
			return nil, err
		}
	}
	r := v.RelationByOID(oid)
	switch {
	case r == nil:
		return nil, pgerr.New(pgerr.UndefinedTable, "could not open relation with OID %d", oid)
	case oid < FirstUserOID:
		return r, nil
	case r.Persistence == Temporary && r.Parent != v.scope.temp:
		return nil, pgerr.New(pgerr.FeatureNotSupported, "cannot access temporary tables of other sessions")
	case mode != txn.AccessShare && v.tx.Past() != txn.Past{}:
		return nil, pgerr.New(pgerr.ReadOnlySQLTransaction, "cannot change or lock the rows of %q while spandrel.read_at is set", r.Name)
	case mode != txn.AccessShare && v.isPast(oid):
		return nil, txn.ErrSerialization
	}
	var since txn.Timestamp
	if r.Storage != 0 && r.Sequence == nil {
		since = r.Since
	}
	err := v.require(ctx, since)
	if errors.Is(err, txn.ErrSerialization) && mode == txn.AccessShare {
		return v.fallBack(ctx, r)
	}
	if s := v.recording; s != nil {
		s.since = max(s.since, since)
		if l := (stampLock{oid, mode}); !slices.Contains(s.locks, l) {
			s.locks = append(s.locks, l)
		}
	}
	if err == nil && r.Partitioning != nil {
		return v.assemble(ctx, r, mode)
	}
	return r, err
}

func (v *View) require(ctx context.Context, since txn.Timestamp) error {
	if since == 0 {
		return nil
	}
	return v.tx.Require(ctx, since)
}

func (v *View) isPast(oid OID) bool {
	return slices.ContainsFunc(v.edits, func(e edit) bool { return e.past && e.oid == oid })
}

// fallBack replaces r, for the rest of the transaction, by what it was at the snapshot (S2).
func (v *View) fallBack(ctx context.Context, r *Relation) (*Relation, error) {
	old, err := v.tx.Get(ctx, objectKey(r.OID))
	if err != nil {
		return nil, err
	}
	past := change{r.OID, old.Data, old.Version}
	if !old.Found {
		// The table was not there yet, so it reads as empty.
		empty := *r
		empty.Storage, empty.Indexes, empty.Constraints, empty.Since = noRows, nil, nil, 0
		if past.data, err = encode(&empty); err != nil {
			return nil, err
		}
	}
	if err := v.apply(edit{change: past, past: true}); err != nil {
		return nil, errors.Join(txn.ErrSerialization, err)
	}
	return v.RelationByOID(r.OID), nil
}

// A Stamp says under what catalog a plan was made, and which relations it uses. It is immutable.
type Stamp struct {
	snapshot uint64
	scope    Scope
	locks    []stampLock
	since    txn.Timestamp
}

type stampLock struct {
	oid  OID
	mode txn.ObjectMode
}

// Record calls plan, and notes the relations that it opens. Calls may nest. Whether or not
// Acquire accepts the stamp later, the plan is good for the rest of the statement.
func (v *View) Record(plan func() error) (*Stamp, error) {
	s, outer := &Stamp{snapshot: v.id, scope: v.scope}, v.recording
	v.recording = s
	defer func() { v.recording = outer }()
	return s, plan()
}

// Acquire takes a plan's locks, and reports whether the plan is still valid. It does not allocate.
func (v *View) Acquire(ctx context.Context, s *Stamp) (bool, error) {
	if s.scope != v.scope {
		return false, nil
	}
	// A plan that is known to be stale must not wait for a table that its names no longer mean.
	if err := v.Refresh(ctx); err != nil || s.snapshot != v.id {
		return false, err
	}
	for _, l := range s.locks {
		if err := v.tx.LockObject(ctx, txn.Object{Class: ObjectClass, ID: uint64(l.oid)}, l.mode, txn.Block); err != nil {
			return false, err
		}
	}
	if err := v.Refresh(ctx); err != nil || s.snapshot != v.id {
		return false, err
	}
	err := v.require(ctx, s.since)
	if errors.Is(err, txn.ErrSerialization) {
		return false, nil // Planning again falls back on older descriptors, or fails.
	}
	return err == nil, err
}

// Covers reports whether a plan needs nothing acquired, and was made from the view as it stands.
func (v *View) Covers(s *Stamp) bool {
	return len(s.locks) == 0 && s.since == 0 && s.scope == v.scope && s.snapshot == v.id
}

// Uses reports whether a plan reads or writes a relation.
func (s *Stamp) Uses(oid OID) bool {
	return slices.ContainsFunc(s.locks, func(l stampLock) bool { return l.oid == oid })
}

// ChangesShared reports whether a plan may write or lock the rows of a table that is not temporary.
func (v *View) ChangesShared(s *Stamp) bool {
	return slices.ContainsFunc(s.locks, func(l stampLock) bool {
		return l.mode != txn.AccessShare && v.RelationByOID(l.oid).Persistence != Temporary
	})
}
