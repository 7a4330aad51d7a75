// Package catalog describes what a cluster stores: its databases, roles,
// schemas, relations, types and functions.
//
// Each object is one row of the store. A node keeps all of them in an immutable
// [Snapshot], and a session sees that through a [View], which adds the changes of
// its own transaction and resolves names.
//
// Invariants:
//   - 1: a node's Snapshot is the catalog exactly as some commit left it.
//   - 2: a descriptor in a Snapshot never changes. [Edit] returns a copy.
//   - 3: once a View has locked an object, it sees every change committed by an
//     earlier holder of a conflicting lock (S1).
//   - 4: a statement never reads storage that is newer than its snapshot (S2).
//   - 5: OIDs and storage ids are unique in the cluster, and never used again.
package catalog
