//! Other devices as a [`Remote`].
//!
//! There is no server: the replica is the database, and holds every chunk. Each device pulls from the peers that it
//! accepts, and asks them to pull in turn. How they find and call each other is left to a [`ports::Room`].

mod checkpoint;
mod connection;
mod driving;
mod export;
mod feed;
pub(crate) mod greeting;
mod guest;
mod marks;
pub mod ports;
mod pull;
mod roster;
mod serve;
mod unsent;
mod wire;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use chunk_delivery::Activity;
use codec::{Codec, Format, Secrets};
use datastructure::{Milestone, Seq};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::Instant;

use self::connection::PeerConnection;
use self::greeting::Greeting;
use self::guest::Guest;
use self::ports::{Attendance, Feed, Host, Link, Room};
pub use self::roster::{PeerEntry, Roster};
use crate::admission::version_info;
use crate::control::{fields, of_type};
use crate::ports::DatabaseInfo;
use crate::{
    Chunks, Connection, ControlDocs, Error, Exported, Member, Membership, Peer, Refusal, Remote, RemoteError,
    Sample, StorageError, fingerprint,
};

/// The devices in one room.
pub struct Peers(Arc<Shared>);

/// How this device behaves among them.
#[derive(Clone)]
pub struct PeersOptions {
    /// The room, for people to read.
    pub address: String,
    /// What the others know this device as.
    pub name: String,
    /// The names of those that it syncs with, in any case. Any other gets no answer.
    pub accepted: Vec<String>,
    /// How long a peer may stay silent.
    pub timeout: Duration,
    /// The time in Unix milliseconds, on which the proof of the passphrase depends.
    pub clock: Arc<dyn Fn() -> i64 + Send + Sync>,
}

struct Shared {
    this: Weak<Self>,
    room: Box<dyn Room>,
    options: PeersOptions,
    home: OnceLock<Home>,
    /// Who is in the room, and since when this device is.
    joined: Mutex<Option<(watch::Receiver<Attendance>, Instant)>>,
    guests: Mutex<Vec<Arc<Guest>>>,
    /// Whether a daemon keeps this device in the room.
    stays: AtomicBool,
    /// Whether a command has come to sync.
    visits: AtomicBool,
    /// A pull has brought something for the vault.
    arrived: Notify,
    /// An exchange with a guest has ended.
    changed: watch::Sender<()>,
}

/// This device's own side.
struct Home {
    member: Arc<Member>,
    feed: Arc<dyn Feed>,
    chunks: Chunks,
    activity: Activity,
    marks: Mutex<()>,
    /// Keeps a note on an unsent change from being removed before that change is stored.
    unsent: Mutex<()>,
}

impl Peers {
    /// The room is joined only once a peer is needed.
    pub fn new(room: Box<dyn Room>, options: PeersOptions) -> Self {
        Self(Arc::new_cyclic(|this| {
            let (home, joined, guests, stays, visits, arrived, changed) = Default::default();
            Shared {
                this: this.clone(),
                room,
                options,
                home,
                joined,
                guests,
                stays,
                visits,
                arrived,
                changed,
            }
        }))
    }

    /// Gives it the device whose replica it fills and serves. `feed` is that same replica.
    pub fn attach(&self, peer: &Peer, feed: Arc<dyn Feed>) {
        let (member, chunks, activity) = (peer.member.clone(), peer.chunks.clone(), peer.activity().clone());
        let (marks, unsent) = Default::default();
        self.0.home.get_or_init(|| Home { member, feed, chunks, activity, marks, unsent });
    }

    /// The membership of the first device of a vault. It takes nobody's consent.
    pub fn found(format: &Format, secrets: &Secrets) -> Result<Membership, Error> {
        Codec::new(format.clone(), secrets.clone(), None).map_err(Refusal::from)?;
        Ok(Membership::new(
            control_docs(format, 0).identity(),
            format.clone(),
            Some(fingerprint(secrets, None)),
        ))
    }

    /// Makes this device read each peer from the start, and each peer this device.
    pub fn start_over(&self) -> Result<(), Error> {
        let home = self.0.home()?;
        checkpoint::forget_all(home)?;
        Ok(marks::void_all(home)?)
    }

    /// Enters the room, and answers the peers there without calling any.
    pub fn listen(&self) -> Result<(), RemoteError> {
        self.0.join().map(drop)
    }

    /// Leaves the room, so that the others need not wait for this device.
    pub async fn leave(&self) {
        if self.0.joined.lock().take().is_some() {
            self.0.room.leave().await;
        }
    }
}

#[async_trait]
impl Remote for Peers {
    fn address(&self) -> &str {
        &self.0.options.address
    }

    /// A member has its own. Any other device takes those of a peer.
    async fn control_docs(&self) -> Result<ControlDocs, RemoteError> {
        let own =
            self.0.home.get().and_then(|home| Some((home.member.membership().ok()?.format, home.end())));
        Ok(match own {
            Some((format, end)) => control_docs(&format, end.changes()),
            None => control_docs(&self.0.first_greeting().await?.format, 0),
        })
    }

    async fn sample(&self) -> Result<Sample, RemoteError> {
        Ok(Sample::of_peer(self.0.first_greeting().await?))
    }

    fn open(&self) -> Arc<dyn Connection> {
        Arc::new(PeerConnection { shared: self.0.clone(), has_met: false.into(), has_pulled: false.into() })
    }

    async fn quiet_until(&self, since: &Seq, wait: Option<Duration>) -> Result<Option<Seq>, RemoteError> {
        let arrived = tokio::time::timeout(wait.unwrap_or_default(), self.0.arrived.notified()).await;
        Ok(arrived.is_err().then(|| since.clone()))
    }

    async fn export(
        &self,
        out: mpsc::Sender<Vec<Exported>>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<(), Error> {
        export::all(&self.0, &out, progress).await
    }

    fn peers(&self) -> Option<&Peers> {
        Some(self)
    }
}

impl Shared {
    fn home(&self) -> Result<&Home, Error> {
        Ok(self.home.get().ok_or(Refusal::NotJoined)?)
    }

    fn join(&self) -> Result<(watch::Receiver<Attendance>, Instant), RemoteError> {
        let mut joined = self.joined.lock();
        match &*joined {
            Some(joined) => Ok(joined.clone()),
            None => Ok(joined.insert((self.room.join(Host(self.this.clone()))?, Instant::now())).clone()),
        }
    }

    fn attendance(&self) -> Attendance {
        self.joined.lock().as_ref().map(|(attendance, _)| attendance.borrow().clone()).unwrap_or_default()
    }

    fn accepts(&self, name: &str) -> bool {
        let name = folded(name);
        !name.is_empty() && self.options.accepted.iter().any(|accepted| folded(accepted) == name)
    }

    /// The peer on this link, if it is accepted.
    fn guest(&self, link: Arc<dyn Link>) -> Option<Arc<Guest>> {
        if !self.accepts(link.name()) {
            return None;
        }
        let mut guests = self.guests.lock();
        if let Some(known) = guests.iter().find(|guest| guest.is(&*link)) {
            *known.link.lock() = link;
            return Some(known.clone());
        }
        guests.push(Arc::new(Guest::new(link, self.options.timeout)));
        guests.last().cloned()
    }

    /// The accepted peers that are in the room.
    fn present(&self) -> Vec<Arc<Guest>> {
        self.attendance().links.into_iter().filter_map(|link| self.guest(link)).collect()
    }

    fn is_staying(&self) -> bool {
        self.stays.load(Ordering::Relaxed)
    }

    fn is_visiting(&self) -> bool {
        self.visits.load(Ordering::Relaxed) && !self.is_staying()
    }

    /// The replica has changed, which is news to all but the peer that it came from.
    fn note_news(&self, source: Option<&Guest>) {
        for guest in self.guests.lock().iter() {
            guest.standing.lock().news +=
                u64::from(source.is_none_or(|source| !std::ptr::eq(source, &**guest)));
        }
    }

    fn wake_guests(&self) {
        self.guests.lock().iter().for_each(|guest| guest.wake.notify_one());
    }

    /// That of the first peer that accepts this device, and knows what the vault is like. A member whose own
    /// secrets are in order passes over the peers that have others.
    async fn first_greeting(&self) -> Result<Greeting, RemoteError> {
        let mut failure = RemoteError::NoPeer(Vec::new());
        let keys = self.home().and_then(Home::keys).ok();
        for guest in self.meet().await? {
            failure = match self.greet(&guest).await {
                Ok(greeting) if greeting.is_store_only => {
                    guest.unusable(&"it does not know the vault's settings")
                }
                Ok(greeting) => {
                    match keys.as_ref().map(|(format, secrets)| greeting.check(format, secrets)) {
                        Some(Err(reason)) => guest.unusable(&reason),
                        _ => return Ok(greeting),
                    }
                }
                Err(error) => error,
            };
        }
        Err(failure)
    }
}

impl Home {
    /// The vault's format and secrets. With other secrets than it was joined with, this device would make other ids.
    fn keys(&self) -> Result<(Format, Secrets), Error> {
        let (Membership { format, proof, .. }, secrets) =
            (self.member.membership()?, self.member.options().secrets);
        if format.uses_passphrase() && proof.is_some_and(|proof| proof != fingerprint(&secrets, None)) {
            Codec::new(format, secrets, None).map_err(Refusal::from)?;
            return Err(Refusal::WrongPassphrase.into());
        }
        Ok((format, secrets))
    }

    fn database_name(&self) -> String {
        format!("livesync-{}", self.member.options().device.node)
    }

    fn note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StorageError> {
        Ok(self.feed.note(name)?.and_then(|note| serde_json::from_slice(&note).ok()))
    }

    fn set_note(&self, name: &str, note: &impl Serialize) -> Result<(), StorageError> {
        self.feed.set_note(name, Some(&serde_json::to_vec(note)?))
    }
}

/// The control documents that a server would hold for a vault in this format.
fn control_docs(format: &Format, documents: u64) -> ControlDocs {
    let tweak_values = [(Milestone::PREFERRED.to_owned(), format.to_tweaks())].into();
    ControlDocs {
        info: DatabaseInfo { documents, ..DatabaseInfo::default() },
        version: Some(fields(&version_info(format))),
        parameters: None,
        milestone: Some(Milestone {
            tweak_values,
            unknown: of_type("milestoneinfo"),
            ..Milestone::default()
        }),
    }
}

/// A peer's name as it is compared.
fn folded(name: &str) -> String {
    name.trim().to_lowercase()
}
