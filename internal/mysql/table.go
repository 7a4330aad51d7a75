package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
)

type table struct {
	name, spelling     string
	rows               int64
	keyed              bool // it was created with its primary key
	line               int
	charset, collation string
	nextID             uint64 // of AUTO_INCREMENT
	columns            []*column
	keys               []key     // these are added once the rows are there
	touched            []*column // ON UPDATE CURRENT_TIMESTAMP
	constraints        nameSet

	// These go with CREATE TABLE.
	before, checks, after []string
	defaults              []attempt
}

func (t *table) column(name string) *column {
	if i := slices.IndexFunc(t.columns, func(c *column) bool { return c.name == name }); i >= 0 {
		return t.columns[i]
	}
	return nil
}

func (t *table) titleOf(c *column) string { return fmt.Sprintf("%q.%q", t.name, c.name) }

func (t *table) alter(action string) string { return "ALTER TABLE " + quoteName(t.name) + " " + action }

func (t *table) definition() string {
	elements := make([]string, len(t.columns))
	for i, c := range t.columns {
		elements[i] = c.definition()
	}
	// Adding this one later would rewrite the table.
	if i := slices.IndexFunc(t.keys, func(k key) bool { return k.Tp == ast.ConstraintPrimaryKey }); i >= 0 {
		elements, t.keyed = append(elements, "PRIMARY KEY ("+columnList(t.keys[i].Keys)+")"), true
	}
	return "CREATE TABLE " + quoteName(t.name) + " (" + strings.Join(append(elements, t.checks...), ", ") + ")"
}

// tableName reads the name with which p begins.
func (m *importer) tableName(p phrase) (name string, rest phrase, err error) {
	if p.at(1).isSymbol('.') {
		if err := m.enter(string(p[0].text)); err != nil {
			return "", nil, err
		}
		p = p.from(2)
	}
	if !p.at(0).isName() {
		return "", nil, errors.New("expected the name of a table")
	}
	name, err = m.settings.name(p[0].text)
	return name, p[1:], err
}

// enter refuses a second database, whose tables would mix with the first's.
func (m *importer) enter(database string) error {
	if m.database = cmp.Or(m.database, database); database != m.database {
		return fmt.Errorf("the dump holds the databases %q and %q: dump and import each on its own", m.database, database)
	}
	return nil
}

func (m *importer) known(name string) (*table, error) {
	if t := m.byName[name]; t != nil {
		return t, nil
	}
	return nil, fmt.Errorf("the dump has not created the table %q: it must hold the tables' definitions as well as their rows", name)
}

// createTable takes what follows CREATE TABLE.
func (m *importer) createTable(ctx context.Context, line int, p phrase) error {
	if p.begins("IF", "NOT", "EXISTS") {
		p = p[3:]
	}
	name, rest, err := m.tableName(p)
	if err != nil {
		return err
	}
	spelling, p := string(p[len(p)-len(rest)-1].text), rest
	if m.byName[name] != nil {
		return fmt.Errorf("the dump has two tables whose names in lower case are %q", name)
	}
	end := p.after(0)
	if !p.at(0).isSymbol('(') || !p[end-1].isSymbol(')') || p[end:].find("SELECT") >= 0 {
		return errors.New("CREATE TABLE must list the columns, as it does in a dump")
	}
	t := &table{name: name, spelling: spelling, line: line, charset: utf8Charset.name, constraints: nameSet{}}
	m.noteIfLong(line, name)
	if err := m.readOptions(t, p[end:]); err != nil {
		return err
	}
	for _, element := range p[1 : end-1].split() {
		if len(element) == 0 {
			return errors.New("a column is missing between two commas")
		}
		if beginsKey(element) {
			m.addKey(t, element)
		} else if err := m.addColumn(t, element); err != nil {
			return atLine(element[0].line, err)
		}
	}
	m.tables, m.byName[name], m.taken[clip(name, maxNameSize)] = append(m.tables, t), t, true
	return m.create(ctx, t)
}

func (m *importer) readOptions(t *table, p phrase) error {
	for i := 0; i < len(p); i = p.after(i) {
		value := p.at(i + 1)
		if value.isSymbol('=') {
			value = p.at(i + 2)
		}
		switch {
		case p[i].is("AUTO_INCREMENT"):
			var err error
			if t.nextID, err = strconv.ParseUint(string(value.text), 10, 64); err != nil {
				return fmt.Errorf("AUTO_INCREMENT is set to %.40q", value.text)
			}
		case p[i].isAny("CHARSET", "SET"):
			t.charset = string(value.text)
		case p[i].is("COLLATE"):
			t.collation = string(value.text)
		case p[i].is("COMMENT"):
			text, err := m.settings.client.decode(value.text)
			if err != nil {
				return err
			}
			t.after = append(t.after, "COMMENT ON TABLE "+quoteName(t.name)+" IS "+quoteText(string(text)))
		case p[i].is("ENGINE") && value.isAny("MRG_MyISAM", "FEDERATED", "CONNECT", "SPIDER"):
			m.note(p[i].line, "the engine %s of %q: the table holds only the rows that the dump has for it", value.text, t.name)
		case p[i].is("VERSIONING"):
			m.note(p[i].line, "the system versioning of %q", t.name)
		case p[i].is("PARTITION"):
			m.note(p[i].line, "the partitioning of %q: it is one table", t.name)
			return nil
		}
	}
	return nil
}

func (m *importer) create(ctx context.Context, t *table) error {
	if err := m.exec(ctx, t.before...); err != nil {
		return err
	}
	for _, c := range t.columns {
		if c.formula == nil {
			continue
		}
		var ok bool
		if c.computed, ok = t.translateValue(c, c.formula); ok {
			refusal, err := m.try(ctx, t.definition()+"; ROLLBACK TO attempt")
			if err != nil {
				return err
			}
			ok = refusal == nil
		}
		if !ok {
			c.computed = ""
			m.note(c.line, "the expression that generates %s: it is an ordinary column", t.titleOf(c))
		}
	}
	if err := m.exec(ctx, append([]string{t.definition()}, t.after...)...); err != nil {
		return err
	}
	return m.attempt(ctx, t.defaults...)
}

// dropTables takes what follows DROP TABLE. It drops only what the dump has made, such as the stand-in for a view.
func (m *importer) dropTables(ctx context.Context, p phrase) error {
	if p.begins("IF", "EXISTS") {
		p = p[2:]
	}
	for _, part := range p.split() {
		name, _, err := m.tableName(part)
		if err != nil {
			return err
		}
		// Names that differ only in case are different tables in MySQL.
		if t := m.byName[name]; t != nil && t.spelling == string(part[len(part)-1].text) {
			delete(m.byName, name)
			m.tables = slices.DeleteFunc(m.tables, func(other *table) bool { return other == t })
			if err := m.exec(ctx, "DROP TABLE "+quoteName(name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// alterTable takes what follows ALTER TABLE.
func (m *importer) alterTable(p phrase) error {
	name, p, err := m.tableName(p)
	if err != nil {
		return err
	}
	t, err := m.known(name)
	if err != nil {
		return err
	}
	for _, action := range p.split() {
		switch {
		case action.begins("DISABLE", "KEYS") || action.begins("ENABLE", "KEYS"):
		case action.begins("ADD") && beginsKey(action[1:]):
			m.addKey(t, action[1:])
		default:
			return fmt.Errorf("ALTER TABLE can only add keys, as it does in the output of mysqldump, and not %s", action.excerpt())
		}
	}
	return nil
}
