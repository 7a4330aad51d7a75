// Package datetime reads, prints and computes with dates, times and intervals as PostgreSQL does.
//
// A date counts days, and a timestamp microseconds, from 2000-01-01 in the proleptic Gregorian
// calendar. The least and greatest integers stand for the infinities.
package datetime

// Settings is the state of a session that dates depend on. The zero value is UTC with ISO output.
type Settings struct {
	// Now is the timestamp at which the transaction began.
	Now int64
}
