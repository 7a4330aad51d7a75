package stream

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// The commands of the replication protocol.
const (
	IdentifySystem = "IDENTIFY_SYSTEM"
	CreateSlot     = "CREATE_REPLICATION_SLOT"
	DropSlot       = "DROP_REPLICATION_SLOT"
	Start          = "START_REPLICATION"
)

var refusedCommands = []string{"ALTER_REPLICATION_SLOT", "READ_REPLICATION_SLOT", "TIMELINE_HISTORY", "BASE_BACKUP", "UPLOAD_MANIFEST"}

// A Command is one of the replication protocol.
type Command struct {
	Name, Slot, Plugin string
	Temporary, Wait    bool
	LSN                types.LSN
	Options            map[string]string
}

var (
	firstWord = regexp.MustCompile(`^\s*(\w+)`)
	token     = regexp.MustCompile(`"(?:[^"]|"")+"|'(?:[^']|'')*'|[^\s"'(),;]+|\S`)
	// oldOptions are the words that stood for options before PostgreSQL 15.
	oldOptions = map[string][2]string{
		"export_snapshot": {"snapshot", "export"}, "noexport_snapshot": {"snapshot", "nothing"}, "use_snapshot": {"snapshot", "use"}, "two_phase": {"two_phase", "true"},
	}
)

type tokens struct {
	rest []string
	bad  bool
}

func (t *tokens) skip(word string) bool {
	found := len(t.rest) > 0 && strings.EqualFold(t.rest[0], word)
	if found {
		t.rest = t.rest[1:]
	}
	return found
}

// word returns a name or a string without its quotes, or a bare word in lower case.
func (t *tokens) word() (word string) {
	if len(t.rest) == 0 || len(t.rest[0]) == 1 && strings.Contains(`"'(),;`, t.rest[0]) {
		t.rest, t.bad = nil, true
		return ""
	}
	word, t.rest = t.rest[0], t.rest[1:]
	if quote := word[:1]; quote == `"` || quote == "'" {
		return strings.ReplaceAll(word[1:len(word)-1], quote+quote, quote)
	}
	return strings.ToLower(word)
}

func (t *tokens) options() map[string]string {
	options := map[string]string{}
	if !t.skip("(") {
		for len(t.rest) > 0 && t.rest[0] != ";" {
			option, known := oldOptions[t.word()]
			options[option[0]], t.bad = option[1], t.bad || !known
		}
		return options
	}
	for more := true; more; more = t.skip(",") {
		name := t.word()
		if options[name] = "true"; len(t.rest) > 0 && t.rest[0] != "," && t.rest[0] != ")" {
			options[name] = t.word()
		}
	}
	t.bad = !t.skip(")") || t.bad
	return options
}

// ParseCommand returns nil for text that does not begin with a command, and so is SQL. It keeps none of its memory.
func ParseCommand(text string) (*Command, error) {
	first := firstWord.FindStringSubmatch(text)
	if first == nil {
		return nil, nil
	}
	c := &Command{Name: strings.ToUpper(strings.Clone(first[1]))}
	if slices.Contains(refusedCommands, c.Name) {
		return nil, pgerr.Unsupported("%s", c.Name)
	}
	if !slices.Contains([]string{IdentifySystem, CreateSlot, DropSlot, Start}, c.Name) {
		return nil, nil
	}
	t, physical := tokens{rest: token.FindAllString(strings.Clone(text[len(first[0]):]), -1)}, pgerr.Unsupported("physical replication")
	switch c.Name {
	case CreateSlot:
		if c.Slot, c.Temporary = t.word(), t.skip("temporary"); t.skip("physical") {
			return nil, physical
		}
		t.bad = !t.skip("logical") || t.bad
		c.Plugin, c.Options = t.word(), t.options()
	case DropSlot:
		c.Slot, c.Wait = t.word(), t.skip("wait")
	case Start:
		if t.skip("slot") {
			c.Slot = t.word()
		}
		if !t.skip("logical") {
			return nil, physical
		}
		lsn, valid := types.ParseLSN(t.word())
		c.LSN, c.Options = lsn, t.options()
		t.bad = t.bad || !valid
	}
	if t.skip(";"); t.bad || len(t.rest) > 0 {
		return nil, pgerr.New(pgerr.SyntaxError, "syntax error in %s", c.Name)
	}
	return c, nil
}

// splitNames reads names with commas between them.
func splitNames(list string) (names []string, valid bool) {
	t := tokens{rest: token.FindAllString(list, -1)}
	for more := true; more; more = t.skip(",") {
		names = append(names, types.CutName(t.word()))
	}
	return names, !t.bad && len(t.rest) == 0
}
