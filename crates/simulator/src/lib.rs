//! Devices that edit, rename, delete, crash, collect garbage and sync, all drawn from one seed.
//!
//! The planner, the replicator, the codec, garbage collection and the store's logic are the real ones. The server,
//! the disks and the clocks are simulated, and one device can act in the middle of another's request. A run fails
//! unless the devices converge, every edit survives that no later edit or deletion saw, and no metadata names a
//! missing chunk.
//!
//! ```
//! assert_eq!(simulator::run(1).verdict, Ok(()));
//! ```

mod device;
mod faults;
mod server;
mod user;
mod vault;
mod verdict;
mod world;

/// What one seed came to.
#[derive(Debug)]
pub struct Run {
    /// What happened, step by step.
    pub trace: Vec<String>,
    /// The first promise that was broken.
    pub verdict: Result<(), String>,
}

/// Plays one seed. The same seed gives the same run.
pub fn run(seed: u64) -> Run {
    let world = world::World::new(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let verdict =
        runtime.map_err(|error| error.to_string()).and_then(|runtime| runtime.block_on(world.play()));
    Run { trace: world.take_trace(), verdict }
}
