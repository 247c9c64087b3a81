#![doc = include_str!("../README.md")]

mod choices;
pub mod ports;
mod setup;
mod suspension;

pub use choices::{Choices, Prefer};
pub use datastructure::FetchMethod;
pub use setup::{PAUSE_FILE, Setup, SetupError};
pub use suspension::{Policy, Suspension};
