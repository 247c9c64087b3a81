//! Slowing down whoever guesses passwords.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv6Addr};

use tokio::time::Instant;

use super::{Refusal, Result};
use crate::Limits;

/// Beyond this many addresses, the oldest is forgotten.
const ADDRESSES: usize = 4_096;

pub struct Lockout {
    limits: Limits,
    failures: HashMap<IpAddr, Failures>,
}

struct Failures {
    first: Instant,
    /// A device that repeats an old password is not guessing, and must not lock out those behind the same proxy.
    guesses: HashSet<Vec<u8>>,
}

impl Lockout {
    pub fn new(limits: Limits) -> Self {
        Self { limits, failures: HashMap::new() }
    }

    pub fn check(&mut self, from: IpAddr) -> Result<()> {
        match self.failures.get(&network(from)) {
            Some(failures) if failures.first.elapsed() >= self.limits.lockout => {
                self.failures.remove(&network(from));
                Ok(())
            }
            Some(failures) if failures.guesses.len() >= self.limits.failed_logins => Err(Refusal::forbidden(
                "This address is locked out for a while, after too many failed logins.",
            )),
            _ => Ok(()),
        }
    }

    pub fn record(&mut self, from: IpAddr, guess: &[u8]) {
        let new = || Failures { first: Instant::now(), guesses: HashSet::new() };
        let guesses = &mut self.failures.entry(network(from)).or_insert_with(new).guesses;
        if guesses.insert(guess.to_vec()) && guesses.len() == self.limits.failed_logins {
            tracing::warn!("{from} is locked out after too many failed logins");
        }
        if self.failures.len() > ADDRESSES
            && let Some((&oldest, _)) = self.failures.iter().min_by_key(|(_, failures)| failures.first)
        {
            self.failures.remove(&oldest);
        }
    }
}

/// One IPv6 subscriber holds a whole /64.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
