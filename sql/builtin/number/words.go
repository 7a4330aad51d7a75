package number

import (
	"strings"

	"github.com/spandreldb/spandrel/sql/types"
)

var (
	smallNumbers = strings.Fields(`zero one two three four five six seven eight nine ten eleven twelve thirteen
		fourteen fifteen sixteen seventeen eighteen nineteen`)
	tens      = strings.Fields("- - twenty thirty forty fifty sixty seventy eighty ninety")
	thousands = []string{"", " thousand ", " million ", " billion ", " trillion ", " quadrillion "}
)

// spell writes a number below 1000.
func spell(n uint64) string {
	switch rest := n % 100; {
	case n < 20:
		return smallNumbers[n]
	case n < 100 && n%10 == 0:
		return tens[n/10]
	case n < 100:
		return tens[n/10] + " " + smallNumbers[n%10]
	case rest == 0:
		return smallNumbers[n/100] + " hundred"
	case rest < 20:
		return smallNumbers[n/100] + " hundred and " + spell(rest)
	default:
		return smallNumbers[n/100] + " hundred " + spell(rest)
	}
}

func cashWords(v value) (value, error) {
	amount, text := uint64(max(v.Int(), -v.Int())), ""
	for i, rest := 0, amount/100; rest > 0; i, rest = i+1, rest/1000 {
		if rest%1000 != 0 {
			text = spell(rest%1000) + thousands[i] + text
		}
	}
	unit := func(name string, n uint64) string {
		return name + strings.Repeat("s", int(types.NewBool(n != 1).Int()))
	}
	if text == "" {
		text = spell(0)
	}
	text = strings.TrimSpace(text) + unit(" dollar", amount/100) + " and " + spell(amount%100) + unit(" cent", amount%100)
	if v.Int() < 0 {
		text = "minus " + text
	}
	return types.NewText(strings.ToUpper(text[:1]) + text[1:]), nil
}
