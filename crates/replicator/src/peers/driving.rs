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
use crate::task::blocking;
use crate::{Access, Error, RemoteError};

/// How often a peer is asked whether it has changed.
const POLL: Duration = Duration::from_secs(2);
/// The same for one that announces its changes. Official peers leave some out.
const BROADCASTER_POLL: Duration = Duration::from_secs(30);
/// An official peer that has just come may be about to pull by itself, as the CLI's `p2p-sync` is. That pull fails if
/// one that we asked for is under way, so we first ask once the peer has been silent for this long.
const HEAD_START: Duration = Duration::from_secs(2);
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
    let (mut retry, mut poll, arrived) = (FIRST_RETRY, None, Instant::now());
    loop {
        let standing = guest.standing();
        let is_due = standing.pulled_at.is_none() || standing.has_announced;
        let pulled = if is_due { shared.pull(&guest, &drop).await } else { Ok(()) };
        if access == Access::Write && guest.standing().is_official && standing.told == 0 {
            silence(&guest, arrived, HEAD_START).await;
        }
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
    pub(super) async fn offer(self: &Arc<Self>, guest: &Guest) -> Result<(), Error> {
        let standing = guest.standing();
        if !standing.is_admitted || !standing.has_news() {
            return Ok(());
        }
        let _bounded = self.home()?.activity.bounded();
        let (shared, end) = (self.clone(), self.home()?.end());
        let outcome = request_pull(guest).await;
        if outcome.is_ok() {
            blocking(move || Ok::<_, Error>(shared.home()?.note_pulled(end)?)).await?;
        }
        {
            let mut now = guest.standing.lock();
            now.told = if outcome.is_ok() { now.told.max(standing.news) } else { now.told };
            now.offer_failure = outcome.as_ref().err().map(RemoteError::to_string);
        }
        self.changed.send_replace(());
        Ok(outcome?)
    }
}

/// Ends once `guest` has made no request for `length`, counted from `since` at the earliest.
async fn silence(guest: &Guest, since: Instant, length: Duration) {
    let deadline = || guest.standing().last_request.max(since) + length;
    while Instant::now() < deadline() {
        sleep_until(deadline()).await;
    }
}

/// A pull may take any time, so the wait ends only once the peer has stopped asking for things.
async fn request_pull(guest: &Guest) -> Result<(), RemoteError> {
    let link = guest.link();
    let answer = tokio::select! {
        biased;
        answer = link.call(wire::SYNC, guest.me(), None) => answer.map_err(|error| guest.lost(&error))?,
        () = silence(guest, Instant::now(), guest.timeout) => return Err(guest.lost(&"it did not pull in time")),
    };
    let answer: Value = guest.parse(wire::SYNC, answer)?;
    if answer["ok"] == true || answer["status"] == "completed" {
        return Ok(());
    }
    let reason = answer["error"].as_str().or(answer["error"]["message"].as_str());
    Err(guest
        .lost(&format!("it could not pull from this device: {:.300}", reason.unwrap_or("it gave no reason"))))
}
