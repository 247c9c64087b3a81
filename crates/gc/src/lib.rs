#![doc = include_str!("../README.md")]

mod compaction;
mod devices;
mod error;
mod garbage;
mod plan;
pub mod ports;
mod reachability;
mod sweep;
mod workflow;

pub use compaction::Compaction;
pub use devices::{Device, DeviceError, Devices, Unattended};
pub use error::{GcError, Step};
pub use plan::{Plan, Summary};
pub use reachability::{Reachable, Retention, UnreadableRevision, reachability};
pub use workflow::{Gc, Options, Report};
