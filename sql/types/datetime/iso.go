package datetime

// readISO takes in "2006-01-02 15:04:05", with any fraction and offset, several times faster than
// tokens would. That is how nearly all programs write a timestamp. It reports false, and changes nothing, for other input.
func (r *reading) readISO(input string) bool {
	const layout = "0000-00-00 00:00:00"
	if len(input) < len(layout) || r.timeOnly {
		return false
	}
	var fields [6]int
	for i, field := 0, 0; i < len(layout); i++ {
		switch c := input[i]; {
		case layout[i] == '0' && isDigit(c):
			fields[field] = 10*fields[field] + int(c-'0')
		case c == layout[i] || c == 'T' && layout[i] == ' ':
			field++
		default:
			return false
		}
	}
	zone := input[len(layout):]
	if zone != "" && zone[0] == '.' {
		zone = zone[skip(zone, 1, isDigit, ""):]
	}
	micros, err := fractionMicros(input[len(layout) : len(input)-len(zone)])
	var offset int
	if err == nil && zone != "" && zone != "Z" {
		if len(zone) < 2 || zone[0] != '+' && zone[0] != '-' || !isDigit(zone[1]) || skip(zone, 1, isDigit, ":") < len(zone) {
			return false
		}
		offset, err = readOffset(zone)
	}
	if err != nil || fields[3] > 23 || fields[4] > 59 || fields[5] > 59 {
		return false
	}
	r.year, r.month, r.day, r.hour, r.minute = fields[0], fields[1], fields[2], fields[3], fields[4]
	if r.micros, r.offset, r.have = int64(fields[5])*Second+micros, offset, haveDate|haveTime; zone != "" {
		r.have |= haveZone
	}
	return true
}
