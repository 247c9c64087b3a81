//! Devices that edit, rename, delete, crash, collect garbage, change filters, lose their stores, fetch and sync, all
//! drawn from one seed. One of them may only pull.
//!
//! Each device is the real client, on an encrypted and obfuscated database. The server, the disks and the clocks are
//! simulated, and one device can act in the middle of another's request. At the end a backup is made, and one more
//! client clones that.
//!
//! A run fails unless all those converge and no metadata names a missing chunk. Its users keep two kinds of file:
//!
//! - In task lists their edits never overlap. Each list must end exactly as they meant it: at the place that it was
//!   moved to, with every line once, in its last wording, under its parent and in its writer's order. A conflict is
//!   excused only in the runs whose server forgets old revisions, since a merge needs its base. Order is
//!   excused only for a line that merges have put on both sides of another that was added at the same time.
//! - In the other files anything goes. Every line must survive that no later edit or deletion saw.
//!
//! ```
//! assert_eq!(simulator::run(1).verdict, Ok(()));
//! ```

mod bucket;
mod command;
mod device;
mod faults;
mod outline;
mod room;
mod server;
mod user;
mod vault;
mod verdict;
mod world;

/// Each device's round can run inside another's request, which takes more stack than a thread has by default.
const STACK_BYTES: usize = 64 << 20;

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
    play(seed, world::Remote::Server)
}

/// Plays one seed on a bucket, which is not encrypted, since a pack's name comes from its bytes. One device's packs are
/// named by its own clock, and a peer that reads by a cursor, as official ones do, must get every pack.
pub fn run_on_bucket(seed: u64) -> Run {
    play(seed, world::Remote::Bucket)
}

/// Plays one seed among peers. While one device runs a command, only some of the others are online. They run rounds of
/// their own meanwhile, and they crash, and their links drop.
pub fn run_among_peers(seed: u64) -> Run {
    play(seed, world::Remote::Peers)
}

fn play(seed: u64, remote: world::Remote) -> Run {
    let world = match tempfile::tempdir() {
        Ok(scratch) => world::World::new(seed, scratch, remote),
        Err(error) => return Run { trace: Vec::new(), verdict: Err(error.to_string()) },
    };
    let play = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.map_err(|error| error.to_string())?.block_on(world.play()).map_err(|error| error.to_string())
    };
    let verdict = std::thread::scope(|threads| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(threads, play);
        thread.map_err(|error| error.to_string())?.join().map_err(|_| "it panicked".to_owned())?
    });
    Run { trace: world.take_trace(), verdict }
}
