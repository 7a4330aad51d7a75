package ddl

import (
	"cmp"
	"context"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/stream/slot"
	"github.com/spandreldb/spandrel/sql/stream/subscribe"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// steps are the options that say what a statement does, and are not stored.
type steps struct{ connect, createSlot, copyData, refresh bool }

const storedOptions = "slot_name binary streaming synchronous_commit two_phase disable_on_error password_required run_as_owner origin failover"

// setSubscriptionOptions takes those options that are among the allowed words. It returns all by name.
func setSubscriptionOptions(sub *catalog.Subscription, do *steps, nodes []*pg.Node, allowed string) (map[string]*pg.DefElem, error) {
	options, err := option.ByName(nodes)
	if err != nil {
		return nil, err
	}
	var refused bool
	flags := map[string]*bool{
		"connect": &do.connect, "create_slot": &do.createSlot, "copy_data": &do.copyData, "refresh": &do.refresh, "two_phase": &refused, "failover": &refused,
		"enabled": &sub.Enabled, "binary": &sub.Binary, "disable_on_error": &sub.DisableOnError, "password_required": &sub.PasswordRequired, "run_as_owner": &sub.RunAsOwner,
	}
	for name, opt := range options {
		text := strings.ToLower(option.Text(opt))
		invalid := pgerr.New(pgerr.InvalidParameterValue, "invalid value for subscription parameter %q: %q", name, text)
		switch on, isBool := types.ParseBool(text); {
		case !slices.Contains(strings.Fields(allowed), name):
			err = pgerr.New(pgerr.SyntaxError, "unrecognized subscription parameter: %q", name)
		case flags[name] != nil:
			if *flags[name], err = option.Bool(opt); refused {
				err = pgerr.Unsupported("a subscription with %s", name)
			}
		case name == "slot_name" && text == "none":
			sub.Slot = ""
		case name == "slot_name":
			sub.Slot = option.Text(opt)
			err = slot.CheckName(sub.Slot)
		case name == "streaming" && (isBool || text == "parallel"):
			sub.Streaming = map[bool]byte{true: 't', false: 'f'}[on]
			if !isBool {
				sub.Streaming = 'p'
			}
		case name == "synchronous_commit" && (isBool || option.OneOf("local", "remote_write", "remote_apply")(text)):
			sub.SynchronousCommit = text
		case name == "origin" && option.OneOf("any", "none")(text):
			sub.Origin = text
		case name == "lsn":
			lsn, valid := types.ParseLSN(text)
			if sub.Skip = uint64(lsn); !valid && text != "none" {
				err = invalid
			}
		default:
			err = invalid
		}
		if err != nil {
			return nil, err
		}
	}
	return options, nil
}

func addPublicationNames(names []string, nodes []*pg.Node) ([]string, error) {
	for _, name := range catalog.Strings(nodes) {
		if slices.Contains(names, name) {
			return nil, pgerr.New(pgerr.DuplicateObject, "publication name %q used more than once", name)
		}
		names = append(names, name)
	}
	return names, nil
}

func (s *Session) createSubscription(ctx context.Context, n *pg.CreateSubscriptionStmt) error {
	sub := &catalog.Subscription{Connection: n.Conninfo, Slot: n.Subname, Enabled: true, PasswordRequired: true, Streaming: 'f', SynchronousCommit: "off", Origin: "any"}
	do := steps{connect: true, createSlot: true, copyData: true}
	given, err := setSubscriptionOptions(sub, &do, n.Options, storedOptions+" connect create_slot copy_data enabled")
	if err := cmp.Or(s.needSuperuser("create subscriptions"), err); err != nil {
		return err
	}
	for name, flag := range map[string]*bool{"enabled": &sub.Enabled, "create_slot": &do.createSlot, "copy_data": &do.copyData} {
		if !do.connect && *flag && given[name] != nil {
			return pgerr.New(pgerr.SyntaxError, "connect = false and %s = true are mutually exclusive options", name)
		}
		*flag = *flag && do.connect
	}
	switch {
	case sub.Slot == "" && (sub.Enabled || do.createSlot):
		return pgerr.New(pgerr.SyntaxError, "subscription with slot_name = NONE must also set enabled = false and create_slot = false")
	case do.createSlot:
		if err := cmp.Or(s.alone("CREATE SUBSCRIPTION ... WITH (create_slot = true)"), slot.CheckName(sub.Slot)); err != nil {
			return err
		}
	}
	if _, err := subscribe.CheckConnection(sub.Connection); err != nil {
		return err
	}
	if sub.Publications, err = addPublicationNames(nil, n.Publication); err != nil {
		return err
	}
	if sub.Header, err = s.databaseHeader(ctx, catalog.Subscriptions, sub.Noun(), n.Subname); err != nil {
		return err
	}
	if !do.connect {
		s.warn(pgerr.SuccessfulCompletion, "subscription was created, but is not connected")
	} else if err := s.consult(ctx, sub, do); err != nil {
		return err
	}
	return s.view.Put(ctx, sub)
}

// consult asks the publisher for the subscription's tables, and has it make the slot if that is to be done.
func (s *Session) consult(ctx context.Context, sub *catalog.Subscription, do steps) error {
	upstream, err := subscribe.Connect(ctx, sub.Connection, sub.Name)
	if err != nil {
		return err
	}
	defer upstream.Close()
	missing, err := upstream.Missing(sub.Publications)
	if err != nil {
		return err
	}
	for _, name := range missing {
		s.warn(pgerr.UndefinedObject, "publication %q does not exist on the publisher", name)
	}
	published, err := upstream.Tables(sub.Publications)
	if err != nil {
		return err
	}
	before := sub.Tables
	sub.Tables = nil
	for _, t := range published {
		oid, err := s.lockName(ctx, t.Name, txn.AccessShare, txn.Block, anyone)
		if err != nil {
			return err
		}
		if r := s.view.RelationByOID(oid); r == nil || !r.IsTable() || r.Virtual {
			return pgerr.New(pgerr.WrongObjectType, "cannot use relation %q as logical replication target", t.String())
		}
		entry := first(before, func(entry *catalog.SubscribedTable) bool { return entry.Table == oid })
		if entry == nil {
			entry = &catalog.SubscribedTable{Table: oid, Copy: do.copyData}
			if err := s.newOIDs(ctx, &entry.OID); err != nil {
				return err
			}
		}
		sub.Tables = append(sub.Tables, entry)
	}
	if !do.createSlot {
		return nil
	}
	if err = upstream.CreateSlot(sub.Slot); err == nil {
		s.notice(pgerr.SuccessfulCompletion, "created replication slot %q on publisher", sub.Slot)
	}
	return err
}

func (s *Session) ownSubscription(ctx context.Context, name, action string) (*catalog.Subscription, error) {
	ref, err := s.address(ctx, pg.ObjectType_OBJECT_SUBSCRIPTION, pg.MakeStrNode(name), exclusive)
	return catalog.Get[*catalog.Subscription](s.view.Snapshot, ref.OID), cmp.Or(err, s.needSuperuser(action+" subscriptions"))
}

func (s *Session) alterSubscription(ctx context.Context, n *pg.AlterSubscriptionStmt) error {
	sub, err := s.ownSubscription(ctx, n.Subname, "alter")
	if err != nil {
		return err
	}
	return update(ctx, s, sub, func(sub *catalog.Subscription) (err error) {
		do, allowed := steps{copyData: true}, "refresh copy_data"
		switch n.Kind {
		case pg.AlterSubscriptionType_ALTER_SUBSCRIPTION_OPTIONS:
			allowed = storedOptions
		case pg.AlterSubscriptionType_ALTER_SUBSCRIPTION_ENABLED:
			allowed = "enabled"
		case pg.AlterSubscriptionType_ALTER_SUBSCRIPTION_SKIP:
			allowed = "lsn"
		case pg.AlterSubscriptionType_ALTER_SUBSCRIPTION_CONNECTION:
			sub.Connection = n.Conninfo
			_, err = subscribe.CheckConnection(sub.Connection)
		case pg.AlterSubscriptionType_ALTER_SUBSCRIPTION_REFRESH:
			do.refresh, allowed = true, "copy_data"
		default:
			do.refresh, err = true, alterPublicationNames(sub, n)
		}
		if err == nil {
			_, err = setSubscriptionOptions(sub, &do, n.Options, allowed)
		}
		switch {
		case err != nil:
			return err
		case sub.Enabled && sub.Slot == "":
			return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "an enabled subscription must have a slot name")
		case !do.refresh:
			return nil
		case !sub.Enabled:
			return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "ALTER SUBSCRIPTION with refresh is not allowed for disabled subscriptions")
		}
		if err := s.alone("ALTER SUBSCRIPTION with refresh"); err != nil {
			return err
		}
		return s.consult(ctx, sub, do)
	})
}

func alterPublicationNames(sub *catalog.Subscription, n *pg.AlterSubscriptionStmt) (err error) {
	if n.Kind == pg.AlterSubscriptionType_ALTER_SUBSCRIPTION_SET_PUBLICATION {
		sub.Publications = nil
	}
	if n.Kind != pg.AlterSubscriptionType_ALTER_SUBSCRIPTION_DROP_PUBLICATION {
		sub.Publications, err = addPublicationNames(sub.Publications, n.Publication)
		return err
	}
	for _, name := range catalog.Strings(n.Publication) {
		i := slices.Index(sub.Publications, name)
		if i < 0 {
			return pgerr.New(pgerr.InvalidObjectDefinition, "publication %q is not in subscription %q", name, sub.Name)
		}
		sub.Publications = slices.Delete(sub.Publications, i, i+1)
	}
	if len(sub.Publications) == 0 {
		return pgerr.New(pgerr.InvalidObjectDefinition, "cannot drop all the publications from a subscription")
	}
	return nil
}

func (s *Session) dropSubscription(ctx context.Context, n *pg.DropSubscriptionStmt) error {
	sub, err := s.ownSubscription(ctx, n.Subname, "drop")
	if err != nil {
		return s.skip(n.MissingOk, err)
	}
	if sub.Slot != "" {
		if err := s.dropRemoteSlot(ctx, sub); err != nil {
			return err
		}
	}
	if err := s.tables.Txn().Delete(ctx, subscribe.Key(sub.OID)); err != nil {
		return err
	}
	return s.view.Drop(ctx, sub)
}

// dropRemoteSlot stops the worker first, which has the slot in use. That takes a commit of its own.
func (s *Session) dropRemoteSlot(ctx context.Context, sub *catalog.Subscription) error {
	if err := s.alone("DROP SUBSCRIPTION"); err != nil {
		return err
	}
	upstream, err := subscribe.Connect(ctx, sub.Connection, sub.Name)
	if err != nil {
		return pgerr.From(err).WithHint("To drop the subscription without its slot, DISABLE it and SET (slot_name = NONE).")
	}
	defer upstream.Close()
	if err := subscribe.Disable(ctx, s.view.Catalog(), sub); err != nil {
		return err
	}
	if err := s.tables.Txn().LockObject(ctx, subscribe.Lock(sub.OID), txn.Exclusive, txn.Block); err != nil {
		return err
	}
	dropped, err := upstream.DropSlot(sub.Slot)
	if dropped {
		s.notice(pgerr.SuccessfulCompletion, "dropped replication slot %q on publisher", sub.Slot)
	}
	return err
}
