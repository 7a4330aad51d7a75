// Package table keeps relations in the store: it encodes rows and index entries,
// reads them back, and writes them under the table's constraints.
//
// A row is a slice with one value for each of Relation.Columns, dropped ones
// included. Its row key is the key that it is stored under.
//
// Invariants:
//   - 1: a row has exactly one entry in each index whose predicate it meets, or in an inverted one for each of its terms.
//   - 2: a key that must be unique is claimed before it is written or deleted, so the
//     commit checks it even if the lock is lost (T4).
//   - 3: a child row claims its parent's key, and whoever removes that key scans for
//     children under guard. Of two such transactions, at most one commits (T4).
//   - 4: a direct load writes only to storage that no committed descriptor has (T9).
//   - 5: a row that has expired keeps its entries until it is deleted. Queries leave it out, and a writer deletes it if it is in the way.
package table
