//! Driving both directions. Documents are only ever pulled, so to send is to ask a peer to pull.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::guest::Guest;
use super::wire::{self, Info};
use super::{Peers, Roster, Shared};
use crate::{Access, Error, RemoteError};

/// How often a peer is asked whether it has changed.
const POLL: Duration = Duration::from_secs(2);
/// The same for one that announces its changes. Official peers leave some out.
const BROADCASTER_POLL: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(30);

impl Peers {
    /// Stays in the room, and keeps every accepted peer and the replica in step. With [`Access::Read`] it asks nobody
    /// to pull. `report` is told whenever the roster has changed. It returns only if the room cannot be joined.
    pub async fn stay(&self, access: Access, report: impl Fn(Roster)) -> Error {
        let shared = &self.0;
        shared.stays.store(true, Ordering::Relaxed);
        let mut attendance = match shared.join() {
            Ok((attendance, _)) => attendance,
            Err(error) => return error.into(),
        };
        let (mut changed, mut last) = (shared.changed.subscribe(), None);
        let mut tasks: Vec<(Arc<Guest>, AbortOnDropHandle<()>)> = Vec::new();
        loop {
            let present = shared.present();
            shared.guests.lock().retain(|guest| present.iter().any(|other| Arc::ptr_eq(guest, other)));
            tasks.retain(|(guest, _)| present.iter().any(|other| Arc::ptr_eq(guest, other)));
            for guest in present {
                if tasks.iter().all(|(other, _)| !Arc::ptr_eq(&guest, other)) {
                    let task = tokio::spawn(attend(shared.clone(), guest.clone(), access));
                    tasks.push((guest, AbortOnDropHandle::new(task)));
                }
            }
            let roster = shared.roster(access);
            if last.replace(roster.clone()).as_ref() != Some(&roster) {
                report(roster);
            }
            tokio::select! { Ok(()) = attendance.changed() => {}, _ = changed.changed() => {} }
        }
    }
}

/// Serves one peer for as long as it is there.
async fn attend(shared: Arc<Shared>, guest: Arc<Guest>, access: Access) {
    let (mut retry, mut poll) = (FIRST_RETRY, None);
    loop {
        let standing = guest.standing();
        let is_due = standing.pulled_at.is_none() || standing.has_announced;
        let pulled = if is_due { shared.pull(&guest, &drop).await } else { Ok(()) };
        let offered = if access == Access::Write { shared.offer(&guest).await } else { Ok(()) };
        if pulled.is_err() || offered.is_err() {
            sleep(retry).await;
            retry = LAST_RETRY.min(retry * 2);
            continue;
        }
        retry = FIRST_RETRY;
        if poll.is_none() {
            let broadcasts = guest.call(wire::IS_BROADCASTING, Vec::new()).await.unwrap_or(false);
            poll = Some(if broadcasts { BROADCASTER_POLL } else { POLL });
        }
        if timeout(poll.unwrap_or(POLL), guest.wake.notified()).await.is_err() {
            let now = guest.call::<Info>(wire::INFO, Vec::new()).await.ok().map(|info| info.update_seq);
            let mut standing = guest.standing.lock();
            standing.has_announced |= now != standing.pulled_at;
        }
    }
}

impl Shared {
    /// Has `guest` pull from this device, if there is news for it.
    pub(super) async fn offer(&self, guest: &Guest) -> Result<(), Error> {
        let standing = guest.standing();
        if !standing.is_admitted || !standing.has_news() {
            return Ok(());
        }
        let _bounded = self.home()?.activity.bounded();
        let outcome = request_pull(guest).await;
        {
            let mut now = guest.standing.lock();
            now.told = if outcome.is_ok() { now.told.max(standing.news) } else { now.told };
            now.offer_failure = outcome.as_ref().err().map(RemoteError::to_string);
        }
        self.changed.send_replace(());
        Ok(outcome?)
    }
}

/// A pull may take any time, so the wait ends only once the peer has stopped asking for things.
async fn request_pull(guest: &Guest) -> Result<(), RemoteError> {
    let (link, began) = (guest.link(), Instant::now());
    let silence = async {
        let deadline = || guest.standing().last_request.max(began) + guest.timeout;
        while Instant::now() < deadline() {
            sleep_until(deadline()).await;
        }
    };
    let answer = tokio::select! {
        biased;
        answer = link.call(wire::SYNC, guest.me(), None) => answer.map_err(|error| guest.lost(&error))?,
        () = silence => return Err(guest.lost(&"it did not pull in time")),
    };
    let answer: Value = guest.parse(wire::SYNC, answer)?;
    if answer["ok"] == true || answer["status"] == "completed" {
        return Ok(());
    }
    let reason = answer["error"].as_str().or(answer["error"]["message"].as_str());
    Err(guest
        .lost(&format!("it could not pull from this device: {:.300}", reason.unwrap_or("it gave no reason"))))
}
