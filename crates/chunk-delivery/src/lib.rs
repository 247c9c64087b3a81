#![doc = include_str!("../README.md")]

mod activity;
mod claim;
mod delivery;
mod outcome;
pub mod ports;
mod waiters;

pub use activity::{Activity, ActivityGuard};
pub use claim::FUSE;
pub use delivery::{ChunkDelivery, Config, ReadOptions, Wait};
pub use outcome::{Outcome, SharedError, Unavailable};
