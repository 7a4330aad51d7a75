package ddl

import (
	"context"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/pgerr"
)

func (s *Session) setRowSecurity(_ context.Context, t *draft, cmd *pg.AlterTableCmd) error {
	if cmd.Subtype == pg.AlterTableType_AT_EnableRowSecurity || cmd.Subtype == pg.AlterTableType_AT_DisableRowSecurity {
		t.RowSecurity = cmd.Subtype == pg.AlterTableType_AT_EnableRowSecurity
	} else {
		t.ForceRowSecurity = cmd.Subtype == pg.AlterTableType_AT_ForceRowSecurity
	}
	return nil
}

func (s *Session) createPolicy(ctx context.Context, n *pg.CreatePolicyStmt) error {
	return s.alterPolicies(ctx, n.Table, func(t *draft) error {
		if _, err := partNamed(t.Relation, pg.ObjectType_OBJECT_POLICY, n.PolicyName); err == nil {
			return pgerr.New(pgerr.DuplicateObject, "policy %q for table %q already exists", n.PolicyName, t.Name)
		}
		command := map[string]byte{"all": '*', "select": 'r', "insert": 'a', "update": 'w', "delete": 'd'}[n.CmdName]
		p := &catalog.Policy{Name: n.PolicyName, Command: command, Restrictive: !n.Permissive}
		t.Policies = append(t.Policies, p)
		if err := s.newOIDs(ctx, &p.OID); err != nil {
			return err
		}
		return s.changePolicy(ctx, t, p, &pg.AlterPolicyStmt{Roles: n.Roles, Qual: n.Qual, WithCheck: n.WithCheck})
	})
}

func (s *Session) alterPolicy(ctx context.Context, n *pg.AlterPolicyStmt) error {
	return s.alterPolicies(ctx, n.Table, func(t *draft) error {
		ref, err := partNamed(t.Relation, pg.ObjectType_OBJECT_POLICY, n.PolicyName)
		if err != nil {
			return err
		}
		return s.changePolicy(ctx, t, first(t.Policies, func(p *catalog.Policy) bool { return p.OID == ref.OID }), n)
	})
}

func (s *Session) alterPolicies(ctx context.Context, name *pg.RangeVar, change func(*draft) error) error {
	r, err := s.lockRelation(ctx, name, exclusive, s.owns)
	if err != nil {
		return err
	}
	if !r.IsTable() {
		return wrongKind(r.Name, "table")
	}
	return s.alter(ctx, r, change)
}

func (s *Session) changePolicy(ctx context.Context, t *draft, p *catalog.Policy, n *pg.AlterPolicyStmt) (err error) {
	switch {
	case n.WithCheck != nil && (p.Command == 'r' || p.Command == 'd'):
		return pgerr.New(pgerr.SyntaxError, "WITH CHECK cannot be applied to SELECT or DELETE")
	case n.Qual != nil && p.Command == 'a':
		return pgerr.New(pgerr.SyntaxError, "only WITH CHECK expression allowed for INSERT")
	case n.Roles != nil:
		if p.Roles, err = s.view.ResolveGrantees(n.Roles); err != nil {
			return err
		}
	}
	for place, node := range map[**catalog.Expr]*pg.Node{&p.Using: n.Qual, &p.WithCheck: n.WithCheck} {
		if node != nil {
			bound, err := s.sql.Expr(ctx, node, deparse.Condition(deparse.Policy, t.Relation))
			if err != nil {
				return err
			}
			*place = bound.Store()
		}
	}
	return nil
}
