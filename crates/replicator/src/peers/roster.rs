//! Who is in the room, and waiting for someone to sync with.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::guest::Guest;
use super::serve::STILL_JOINING;
use super::{Peers, Shared, folded};
use crate::{Access, RemoteError};

/// After joining, the peers that are there have been heard of within this time.
const GATHERING: Duration = Duration::from_millis(400);
/// How long those are waited for that are still being connected to, once somebody is there.
const STRAGGLERS: Duration = Duration::from_secs(4);
/// How long an empty room is waited in, unless the timeout is shorter.
const PATIENCE: Duration = Duration::from_secs(20);
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// The peers as this device sees them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// Those that are online or accepted, in order of name.
    pub peers: Vec<PeerEntry>,
    /// What keeps others away.
    pub troubles: Vec<String>,
    /// Whether nobody is there, and nobody can come, since every relay has failed.
    pub is_cut_off: bool,
}

/// One peer. Its texts may hold any character.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerEntry {
    /// What it calls itself.
    pub name: String,
    /// What it runs on, if it is online.
    pub platform: String,
    /// Whether it is in the room.
    pub online: bool,
    /// Whether this device syncs with it. One that is online and not accepted is waiting.
    pub accepted: bool,
    /// Whether the last exchange with it was completed.
    pub syncing: bool,
    /// Why it was not, if it failed.
    pub failure: Option<String>,
}

impl Peers {
    /// Enters the room if need be, and waits for those that are on their way.
    pub async fn look_around(&self, access: Access) -> Result<Roster, RemoteError> {
        let (attendance, joined) = self.0.join()?;
        let mut quiet_since = joined;
        loop {
            let (is_connecting, roster) = (attendance.borrow().connecting > 0, self.0.roster(access));
            if is_connecting {
                quiet_since = Instant::now();
            }
            // A busy peer may be slow to answer at all.
            let is_settled = match roster.peers.iter().all(|peer| peer.online) {
                true => !is_connecting && joined.elapsed() >= STRAGGLERS / 2,
                false => quiet_since.elapsed() >= STRAGGLERS,
            };
            if is_settled || joined.elapsed() >= PATIENCE {
                return Ok(roster);
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }

    /// The names of the peers that have been pulled from and, with [`Access::Write`], have pulled all that is here.
    pub fn in_step(&self, access: Access) -> Vec<String> {
        let is_in_step = |guest: &&Arc<Guest>| {
            let standing = guest.standing();
            standing.pulled_at.is_some() && (access == Access::Read || !standing.has_news())
        };
        let mut names: Vec<_> =
            self.0.guests.lock().iter().filter(is_in_step).map(|guest| guest.name.clone()).collect();
        names.sort();
        names.dedup();
        names
    }
}

impl Shared {
    pub(super) fn roster(&self, access: Access) -> Roster {
        let attendance = self.attendance();
        let online = attendance.links.iter().map(|link| {
            let standing = self.guest(link.clone()).map(|guest| guest.standing());
            let failure = standing.clone().and_then(|it| it.pull_failure.or(it.offer_failure));
            PeerEntry {
                name: link.name().to_owned(),
                platform: link.platform().to_owned(),
                online: true,
                accepted: standing.is_some(),
                syncing: failure.is_none()
                    && standing
                        .is_some_and(|it| it.pulled_at.is_some() && (access == Access::Read || it.told > 0)),
                failure: failure.filter(|failure| !failure.ends_with(STILL_JOINING)),
            }
        });
        let is_absent =
            |name: &&String| attendance.links.iter().all(|link| folded(link.name()) != folded(name));
        let absent = self.options.accepted.iter().filter(is_absent);
        let absent =
            absent.map(|name| PeerEntry { name: name.clone(), accepted: true, ..PeerEntry::default() });
        let mut peers: Vec<_> = online.chain(absent).collect();
        peers.sort_by_key(|peer| folded(&peer.name));
        Roster {
            peers,
            is_cut_off: attendance.is_cut_off && attendance.links.is_empty(),
            troubles: attendance.troubles,
        }
    }

    /// Enters the room if need be, and returns once at least one accepted peer is there.
    pub(super) async fn meet(&self) -> Result<Vec<Arc<Guest>>, RemoteError> {
        let ((mut changes, joined), began) = (self.join()?, Instant::now());
        let patience = PATIENCE.min(self.options.timeout);
        loop {
            let (attendance, guests) = (self.attendance(), self.present());
            let (is_quiet, is_late) = (attendance.connecting == 0, began.elapsed() >= patience);
            let has_gathered = joined.elapsed() >= if is_quiet { GATHERING } else { STRAGGLERS };
            if !guests.is_empty() && (has_gathered || is_late) {
                return Ok(guests);
            }
            let is_hopeless = is_quiet && (attendance.is_cut_off || !attendance.links.is_empty());
            if is_late || (guests.is_empty() && is_hopeless && began.elapsed() >= STRAGGLERS) {
                return Err(match attendance.links.iter().map(|link| link.name()).min() {
                    Some(name) => RemoteError::PeerWaiting(name.to_owned()),
                    None => {
                        let place = format!("it looked for {}", self.options.address);
                        RemoteError::NoPeer([vec![place], attendance.troubles].concat())
                    }
                });
            }
            if let Ok(Err(_)) = timeout(LOOK_AGAIN, changes.changed()).await {
                return Err(RemoteError::NoPeer(Vec::new()));
            }
        }
    }
}
