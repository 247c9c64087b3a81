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

mod ancestry;
mod assembly;
mod base;
mod batching;
mod content;
mod digest;
mod draft;
mod following;
mod gate;
mod gather;
mod heal;
mod link;
mod moves;
mod observe;
mod pairing;
mod plan;
mod planning;
pub mod ports;
mod prefetch;
mod reader;
mod record;
mod reflect;
mod replaced;
mod report;
mod resolve;
mod round;
mod settle;
mod spool;
mod stale;
mod takeover;
mod tally;
#[cfg(test)]
mod test_tree;
mod upload;
mod versions;

pub use ancestry::likely_bases;
pub use content::{Checked, Sink};
pub use digest::{ContentKey, Digest};
pub use gate::RecentDeletions;
pub use gather::Scope;
pub use record::{Destination, Intent, Record, Replaced, Synced};
pub use replaced::Origin;
pub use report::{Action, ActionKind, Cause, Error, Kept, Phase, Problem, Progress, Report};
pub use resolve::Resolution;
pub use round::{Mode, Reconciler, Round, RoundOptions, Settings};
pub use versions::{Version, live_versions};
