//! The handshake that comes before every round.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use chunk_delivery::{Activity, ChunkDelivery};
use codec::{Codec, Format, Secrets};
use datastructure::{DocId, Milestone, Rev};
use futures_util::FutureExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::admission::{declare, ensure_salt};
use crate::bulk::BatchSizes;
use crate::membership::random;
use crate::milestone::{self, Announcement};
use crate::ports::{Changes, Remote, Replica};
use crate::proof::{Sample, fingerprint};
use crate::pull::PAGE_ROWS;
use crate::survey::{get, put};
use crate::task::blocking;
use crate::{Device, Error, Examined, LockChange, Membership, Refusal, Survey, chunks, witness};

/// How long a handshake vouches for the remote before a publication checks it again.
const TRUST: Duration = Duration::from_secs(5);

/// This device, as a member of one database.
pub struct Peer {
    remote: Arc<dyn Remote>,
    replica: Arc<dyn Replica>,
    device: Mutex<Device>,
    secrets: Secrets,
    all_chunks: bool,
    accepts_unencrypted: bool,
    activity: Activity,
    /// Deriving keys is slow, so a codec outlives its session. It is kept with its salt.
    codec: Mutex<Option<(Option<String>, Arc<Codec>)>>,
}

/// Who a [`Peer`] is.
#[derive(Clone)]
pub struct PeerOptions {
    /// How it appears to the others.
    pub device: Device,
    /// What opens the database.
    pub secrets: Secrets,
    /// Whether the replica holds every chunk, or chunks are fetched on demand.
    pub all_chunks: bool,
}

/// What a [`Session`] may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It writes nothing to the server, and the lock does not concern it.
    Read,
    /// It may publish.
    Write,
}

/// An admitted connection. Clones share it.
#[derive(Clone)]
pub struct Session {
    /// The remote database.
    pub remote: Arc<dyn Remote>,
    /// The local one.
    pub replica: Arc<dyn Replica>,
    /// What stands between them.
    pub codec: Arc<Codec>,
    /// Reads chunks from the replica or the remote.
    pub chunks: Arc<ChunkDelivery>,
    /// What it may do.
    pub access: Access,
    /// The control documents as the handshake found them.
    pub survey: Arc<Survey>,
    /// Whether the replica holds every chunk.
    pub all_chunks: bool,
    pub(crate) activity: Activity,
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    device: Device,
    checked: Mutex<Instant>,
    /// Whether revisions have travelled since the marker was written.
    pub has_moved: AtomicBool,
    pub batch_sizes: BatchSizes,
    /// The revisions that the server could not read.
    pub damaged: Mutex<HashSet<(DocId, Rev)>>,
    /// The page of the feed that came with the handshake.
    pub first_page: Mutex<Option<Changes>>,
}

#[derive(Serialize, Deserialize)]
struct Marker {
    count: u64,
    /// Release 0.1.0 wrote none.
    token: Option<u32>,
}

impl Marker {
    /// Whether it has moved beyond anything that this device wrote.
    fn is_foreign_to(&self, known: &Membership) -> bool {
        match known.marker.map(|count| self.count.saturating_sub(count)) {
            None | Some(0) => false,
            Some(1) => self.token.is_some() && self.token != known.marker_token,
            Some(_) => true,
        }
    }
}

impl Peer {
    /// It sends nothing until [`Self::connect`].
    pub fn new(remote: Arc<dyn Remote>, replica: Arc<dyn Replica>, options: PeerOptions) -> Self {
        let PeerOptions { device, secrets, all_chunks } = options;
        let (device, activity) = (Mutex::new(device), Activity::default());
        Self {
            remote,
            replica,
            device,
            secrets,
            all_chunks,
            accepts_unencrypted: false,
            activity,
            codec: Mutex::default(),
        }
    }

    /// See [`Codec::accepting_unencrypted`].
    pub fn accepting_unencrypted(self, accepts_unencrypted: bool) -> Self {
        Self { accepts_unencrypted, ..self }
    }

    /// How it appears to the others.
    pub fn device(&self) -> Device {
        self.device.lock().clone()
    }

    /// Whether another folder has synced under this device's node id. See [`Refusal::Copied`].
    pub async fn is_copied(&self) -> Result<bool, Error> {
        let Some(known) = self.replica.membership()? else { return Ok(false) };
        let marker = get::<Marker>(&*self.remote, &self.device().marker_id()).await?;
        Ok(marker.is_some_and(|marker| marker.is_foreign_to(&known)))
    }

    /// Goes on under another node id. The caller must join the database again.
    pub fn set_node(&self, node: String) {
        self.device.lock().node = node;
    }

    /// Makes the replica a copy of this database from now on.
    pub fn join(&self, examined: &Examined) -> Result<(), Error> {
        let strict = (examined.membership.identity.salt.clone(), examined.codec.clone());
        *self.codec.lock() = Some(strict).filter(|_| !self.accepts_unencrypted);
        self.replica.set_membership(&examined.membership)?;
        Ok(self.replica.flush()?)
    }

    /// Checks that the remote is the database that this device joined, and that it may still be used.
    pub async fn connect(&self, access: Access, now_ms: i64) -> Result<Session, Error> {
        let (device, secrets) = (&self.device(), &self.secrets);
        let known = self.membership()?;
        let (mut survey, format, found) =
            check(&*self.remote, &*self.replica, device, &known, access).await?;
        // After a fetch the count goes on from the server's, so that a copy never sees it go back.
        let marker = known.marker.or(found.filter(|_| access == Access::Write));
        let mut membership = Membership { identity: survey.identity(), format, marker, ..known.clone() };
        let mut codec = self.codec_for(&membership)?;

        let proof = Some(fingerprint(secrets, membership.identity.salt.as_deref()));
        if membership.proof != proof {
            let (sample, codec) = (Sample::read(&*self.remote).await?, codec.clone());
            if membership.format.encrypt && membership.identity.salt.is_none() && sample.needs_salt() {
                return Err(Refusal::SaltLost.into());
            }
            membership.proof = if blocking(move || sample.prove(&codec)).await? { proof } else { None };
        }
        if access == Access::Write {
            if !codec.can_derive_ids() {
                return Err(Refusal::MissingIdKey.into());
            }
            if membership.format.encrypt && membership.identity.salt.is_none() {
                membership.identity.salt = Some(ensure_salt(&*self.remote).await?);
                codec = self.codec_for(&membership)?;
            }
            let announcement = Announcement { device, format: &membership.format, now_ms };
            if announcement.is_due(survey.milestone.as_ref()) {
                survey.milestone = Some(announcement.write(&*self.remote, None).await?);
            }
            declare(&*self.remote, &survey, &membership.format).await?;
        }
        if membership != known {
            self.replica.set_membership(&membership)?;
        }

        let session = self.session(codec, access, survey);
        session.shared.has_moved.store(known.marker.is_none(), Ordering::Relaxed);
        Ok(session)
    }

    /// As [`Self::connect`], for a caller whose next step is [`Session::pull`]. The pull's first request goes with
    /// the handshake's, which saves a round trip.
    pub async fn connect_to_pull(&self, access: Access, now_ms: i64) -> Result<Session, Error> {
        let since = self.replica.checkpoint()?;
        // If it fails, the pull asks again and reports that.
        let peek = self.remote.changes(&since, PAGE_ROWS, None).map(|page| Ok(page.ok()));
        let (session, page) = tokio::try_join!(biased; self.connect(access, now_ms), peek)?;
        *session.shared.first_page.lock() = page;
        Ok(session)
    }

    /// A session without a handshake, for reading content: it sends nothing unless a chunk is not held here.
    pub fn reader(&self) -> Result<Session, Error> {
        Ok(self.session(self.codec()?, Access::Read, Survey::default()))
    }

    /// Refreshes this device's entries in the milestone, with a change to the lock if one is given, and checks
    /// the result.
    pub async fn announce(&self, change: Option<LockChange>, now_ms: i64) -> Result<Milestone, Error> {
        let format = self.membership()?.format;
        Announcement { device: &self.device(), format: &format, now_ms }.write(&*self.remote, change).await
    }

    /// Removes a retired device from the milestone. If it connects again, it enters itself anew.
    pub async fn forget(&self, node: &str) -> Result<Milestone, Error> {
        milestone::forget(&*self.remote, node).await
    }

    /// Makes every device encrypt the metadata of hidden files. The next handshake declares the feature, which
    /// shuts out official peers older than 1.0.33.
    pub async fn encrypt_hidden_names(&self, now_ms: i64) -> Result<(), Error> {
        let mut milestone = self.announce(None, now_ms).await?;
        let preferred = milestone.tweak_values.entry(Milestone::PREFERRED.to_owned()).or_default();
        preferred.insert("encryptInternalMetadata".to_owned(), true.into());
        put(&*self.remote, DocId::MILESTONE, &milestone).await?;
        self.connect(Access::Write, now_ms).await?.close().await
    }

    /// The codec as of the last handshake, for work without the server.
    pub fn codec(&self) -> Result<Arc<Codec>, Error> {
        self.codec_for(&self.membership()?)
    }

    /// The remote work under way.
    pub fn activity(&self) -> &Activity {
        &self.activity
    }

    fn session(&self, codec: Arc<Codec>, access: Access, survey: Survey) -> Session {
        let (remote, replica, activity) = (self.remote.clone(), self.replica.clone(), self.activity.clone());
        let (device, all_chunks) = (self.device(), self.all_chunks);
        let chunks = Arc::new(chunks::delivery(&remote, Some(&replica), &codec, &activity, all_chunks));
        let shared = Arc::new(Shared {
            device,
            checked: Mutex::new(Instant::now()),
            has_moved: false.into(),
            batch_sizes: BatchSizes::default(),
            damaged: Mutex::default(),
            first_page: Mutex::default(),
        });
        Session {
            remote,
            replica,
            codec,
            chunks,
            access,
            survey: Arc::new(survey),
            all_chunks,
            activity,
            shared,
        }
    }

    fn membership(&self) -> Result<Membership, Error> {
        Ok(self.replica.membership()?.ok_or(Refusal::NotJoined)?)
    }

    fn codec_for(&self, Membership { identity, format, .. }: &Membership) -> Result<Arc<Codec>, Error> {
        let mut cached = self.codec.lock();
        match &*cached {
            Some((salt, codec)) if *salt == identity.salt && codec.format() == format => Ok(codec.clone()),
            _ => {
                let codec = Codec::new(format.clone(), self.secrets.clone(), identity.salt.as_deref());
                let codec = codec.map_err(Refusal::from)?.accepting_unencrypted(self.accepts_unencrypted);
                Ok(cached.insert((identity.salt.clone(), Arc::new(codec))).1.clone())
            }
        }
    }
}

impl Session {
    /// The same session, but one that reads every chunk from the server and keeps none.
    pub fn server_only(&self) -> Self {
        Self {
            chunks: Arc::new(chunks::delivery(&self.remote, None, &self.codec, &self.activity, false)),
            ..self.clone()
        }
    }

    /// Ends a round: moves this device's marker on if revisions have travelled, and makes the replica durable.
    pub async fn close(&self) -> Result<(), Error> {
        if self.access == Access::Write && self.shared.has_moved.swap(false, Ordering::Relaxed) {
            let mut membership = self.replica.membership()?.ok_or(Refusal::NotJoined)?;
            let count = membership.marker.unwrap_or(0).saturating_add(1);
            // Writing it into a database that has taken the place of ours would hide the change for good.
            self.check_again().await?;
            if membership.marker_token.is_none() {
                membership.marker_token = Some(u32::from_le_bytes(random()?));
                self.replica.set_membership(&membership)?;
            }
            self.flush().await?;
            let marker = Marker { count, token: membership.marker_token.take() };
            put(&*self.remote, &self.shared.device.marker_id(), &marker).await?;
            membership.marker = Some(count);
            membership.witnesses.clear();
            self.replica.set_membership(&membership)?;
        }
        self.flush().await
    }

    async fn flush(&self) -> Result<(), Error> {
        let replica = self.replica.clone();
        Ok(blocking(move || replica.flush()).await?)
    }

    /// Repeats the handshake's checks, unless they were made a moment ago.
    pub(crate) async fn check_again(&self) -> Result<(), Error> {
        if self.shared.checked.lock().elapsed() > TRUST {
            let membership = self.replica.membership()?.ok_or(Refusal::NotJoined)?;
            check(&*self.remote, &*self.replica, &self.shared.device, &membership, self.access).await?;
            *self.shared.checked.lock() = Instant::now();
        }
        Ok(())
    }
}

/// Also gives the marker's count.
async fn check(
    remote: &dyn Remote,
    replica: &dyn Replica,
    device: &Device,
    known: &Membership,
    access: Access,
) -> Result<(Survey, Format, Option<u64>), Error> {
    let marker_id = device.marker_id();
    let (survey, marker, has_lost_revisions) = tokio::try_join!(
        biased;
        Survey::read(remote),
        get::<Marker>(remote, &marker_id),
        witness::is_any_lost(remote, &known.witnesses)
    )?;
    if !known.identity.continues_as(&survey.identity()) {
        return Err(Refusal::Replaced.into());
    }
    let count = marker.as_ref().map(|marker| marker.count);
    if count < known.marker || has_lost_revisions {
        return Err(Refusal::RolledBack.into());
    }
    // Another session of this device may have moved the marker since `known` was read.
    if let Some(marker) = marker.filter(|marker| marker.is_foreign_to(known))
        && replica.membership()?.is_some_and(|now| marker.is_foreign_to(&now))
    {
        return Err(Refusal::Copied.into());
    }
    let format = survey.judge(&known.format)?;
    if let Some(setting) = known.format.incompatibility(&format) {
        return Err(Refusal::Incompatible(setting).into());
    }
    if access == Access::Write
        && survey.milestone.as_ref().is_some_and(|milestone| milestone.locks_out(&device.node))
    {
        return Err(Refusal::Locked.into());
    }
    Ok((survey, format, count))
}
