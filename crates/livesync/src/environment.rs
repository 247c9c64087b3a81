//! The clock, randomness, and whoever watches a long step.

use std::sync::Arc;

use reconciler::Progress;

use crate::Error;

/// Is told how far long steps have come.
pub type Observer = Arc<dyn Fn(Progress) + Send + Sync>;

/// An [`Observer`] that does nothing.
pub fn quiet() -> Observer {
    Arc::new(drop)
}

/// The system's time in Unix milliseconds.
pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// What makes one run differ from the next. A simulation supplies its own, so that a run can be replayed.
pub trait Environment: Send + Sync {
    /// The time in Unix milliseconds.
    fn now_ms(&self) -> i64;

    /// A number that no other round on any device will draw.
    fn random(&self) -> Result<u128, Error>;
}

pub(crate) struct System;

impl Environment for System {
    fn now_ms(&self) -> i64 {
        now_ms()
    }

    fn random(&self) -> Result<u128, Error> {
        let random = ring::rand::generate(&ring::rand::SystemRandom::new());
        Ok(u128::from_le_bytes(random.map_err(|_| replicator::Error::Random)?.expose()))
    }
}
