//! Decides what happens to each path of a vault, and carries it out.
//!
//! One planner compares three things: the revision tree, the disk, and the revision that the file was last in step
//! with. Clocks decide nothing unless the user asks for "newer wins". An edit stays on the disk until it is
//! published, so there is no queue that could lose it.
//!
//! This crate knows no file system, store or HTTP client. It reaches the remote through a [`replicator::Session`].
//!
//! ```
//! use reconciler::{Reconciler, Report, RoundOptions, Scope};
//!
//! async fn sync(reconciler: &Reconciler, session: replicator::Session) -> Result<Report, reconciler::Error> {
//!     let (now_ms, random) = (1_800_000_000_000, 0x5eed);
//!     reconciler.round(session, RoundOptions::new(now_ms, random)).run(Scope::Everything).await
//! }
//! ```
//!
//! # Where a change belongs
//!
//! A part may import only the parts above it in this table. It touches only what its struct holds.
//!
//! | Part | Its job | It may change |
//! |---|---|---|
//! | `model` | plain data: records, versions, steps, drafts, reports | nothing |
//! | [`ports`] | the traits for the vault and the ledger | nothing |
//! | `state` | what became of each step, what to retry, what was seen lately | the ledger's records and pending set |
//! | `content` | downloading, assembling and comparing content; reviving chunks | merge bases; dead chunks on the server |
//! | `gate` | holding mass deletions | the ledger's recent deletions |
//! | `conflicts` | finding bases, merging, and drafting the end of a conflict | the replica, by pulling old revisions |
//! | `planning` | scanning, and choosing each file's step | as `conflicts`; records of moves and stale copies |
//! | `publishing` | pushing chunks and publishing revisions | the server, the replica and the ledger |
//! | `applying` | writing and removing files | the vault and the ledger |
//! | `round` | [`Reconciler`] and [`Round`], which wire the parts together | what a command asks for |

mod applying;
mod conflicts;
mod content;
mod gate;
mod model;
mod planning;
pub mod ports;
mod publishing;
mod round;
mod state;

pub use applying::Origin;
pub use content::{Checked, Sink, Unchecked};
pub use model::{
    Action, ActionKind, Cause, ContentKey, Destination, Digest, Error, Intent, Kept, Link, Mode, Phase,
    Problem, Progress, RecentDeletions, Record, Replaced, Report, RoundOptions, Scope, Settings, Synced, Tag,
    Version, is_mergeable, is_within, likely_bases, live_versions, plain_spelling, same_name,
};
pub use planning::Scanner;
pub use round::{Reconciler, Resolution, Round};
