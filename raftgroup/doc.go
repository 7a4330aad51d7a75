// Package raftgroup runs many Raft groups on one node. Each is an instance of
// hashicorp/raft, which decides who leads and what is committed. This package gives
// the instances a shared log and shared links, and takes over all that the library
// would do by timer, so that an idle group costs nothing.
//
// Invariants:
//   - 1: an entry is applied only once it is durable on a majority, and on this node.
//   - 2: the proposals of a term are applied in order with no gaps, or a suffix of
//     them is lost and the state machine is told to Follow.
//   - 3: a node votes at most once in a term of a group, whether or not it holds a
//     replica, and through crashes, snapshots and removal.
//   - 4: the log is truncated only behind state that is durable.
//   - 5: a replica raises the term only after a majority has said that it would vote for it.
//     The one exception is a transfer, which the leader asks for.
//   - 6: a follower forgets its leader when their link breaks or the leader resigns,
//     and looks for one until it has one. Nothing else detects failure.
//
// The library is not told what entries hold. It sees their index, term and type;
// the transport and the state machine read their data from the log, when they need it.
package raftgroup
