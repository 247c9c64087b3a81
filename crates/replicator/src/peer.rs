use std::sync::Arc;

use chunk_delivery::Activity;
use codec::{Codec, Secrets};
use datastructure::{DocId, Milestone};

use crate::control::put;
use crate::milestone::{self, NodeEntry};
use crate::ports::Replica;
use crate::{
    Access, Chunks, Connection, ControlDocs, Device, Error, LockChange, Member, Membership, PeerOptions,
    Remote, Session, rollback,
};

/// This device, as a member of one database on one remote.
pub struct Peer {
    remote: Arc<dyn Remote>,
    pub(crate) member: Arc<Member>,
    /// Every session reads through it, so that one's pull can deliver what another waits for.
    pub(crate) chunks: Chunks,
    activity: Activity,
}

impl Peer {
    /// It sends nothing until [`Self::connect`].
    pub fn new(remote: Arc<dyn Remote>, replica: Arc<dyn Replica>, options: PeerOptions) -> Self {
        let (member, activity) = (Arc::new(Member::new(replica, options)), Activity::default());
        let connection = remote.open();
        Self { chunks: Chunks::new(member.clone(), &*connection, activity.clone()), remote, member, activity }
    }

    /// The remote that it syncs with.
    pub fn remote(&self) -> &Arc<dyn Remote> {
        &self.remote
    }

    /// Who it is.
    pub fn options(&self) -> PeerOptions {
        self.member.options()
    }

    /// How it appears to the others.
    pub fn device(&self) -> Device {
        self.options().device
    }

    /// The codec as of the last handshake, for work without the server.
    pub fn codec(&self) -> Result<Arc<Codec>, Error> {
        self.member.codec(&self.member.membership()?)
    }

    /// The remote work under way.
    pub fn activity(&self) -> &Activity {
        &self.activity
    }

    /// Whether another folder has synced under this device's node id. See [`Refusal::Copied`](crate::Refusal::Copied).
    pub async fn is_copied(&self) -> Result<bool, Error> {
        let Some((known, central)) = self.member.replica.membership()?.zip(self.remote.central()) else {
            return Ok(false);
        };
        Ok(rollback::marker(central, &self.device())
            .await?
            .is_some_and(|marker| marker.is_foreign_to(&known)))
    }

    /// Goes on under another node id. The caller must join the database again.
    pub fn set_node(&self, node: String) {
        self.member.change(|options| options.device.node = node);
    }

    /// Goes on with other secrets. The caller must join the database again.
    pub fn set_secrets(&self, secrets: Secrets) {
        self.member.change(|options| options.secrets = secrets);
    }

    /// Makes the replica a copy of this database from now on.
    pub fn join(&self, membership: &Membership) -> Result<(), Error> {
        self.member.replica.set_membership(membership)?;
        Ok(self.member.replica.flush()?)
    }

    /// Checks that the remote is the database that this device joined, and that it may still be used.
    pub async fn connect(&self, access: Access, now_ms: i64) -> Result<Session, Error> {
        let connection = self.remote.open();
        let control = connection.handshake(&self.member, access, now_ms).await?;
        self.session(connection, access, control)
    }

    /// As [`Self::connect`], for a caller whose next step is [`Session::pull`]. It saves a round trip.
    pub async fn connect_to_pull(&self, access: Access, now_ms: i64) -> Result<Session, Error> {
        let connection = self.remote.open();
        let handshake = connection.handshake(&self.member, access, now_ms);
        let (control, ()) = tokio::try_join!(biased; handshake, connection.prepare_pull(&self.member))?;
        self.session(connection, access, control)
    }

    /// A session without a handshake, for reading content: it sends nothing unless a chunk is not held here.
    pub fn reader(&self) -> Result<Session, Error> {
        self.session(self.remote.open(), Access::Read, ControlDocs::default())
    }

    /// Refreshes this device's entry in the milestone, with a change to the lock if one is given, and checks the result.
    pub async fn announce(&self, change: Option<LockChange>, now_ms: i64) -> Result<Milestone, Error> {
        let (device, format) = (&self.device(), &self.member.membership()?.format);
        NodeEntry { device, format, now_ms }.write(self.remote.server()?, change).await
    }

    /// Removes a retired device from the milestone. If it connects again, it enters itself anew.
    pub async fn forget(&self, node: &str) -> Result<Milestone, Error> {
        milestone::forget(self.remote.server()?, node).await
    }

    /// Makes every device encrypt the metadata of hidden files. The next handshake declares the feature, which
    /// shuts out official peers older than 1.0.33.
    pub async fn encrypt_hidden_names(&self, now_ms: i64) -> Result<(), Error> {
        let mut milestone = self.announce(None, now_ms).await?;
        let preferred = milestone.tweak_values.entry(Milestone::PREFERRED.to_owned()).or_default();
        preferred.insert("encryptInternalMetadata".to_owned(), true.into());
        if !put(self.remote.server()?, DocId::MILESTONE, &milestone).await? {
            return Err(Error::Raced("milestone"));
        }
        self.connect(Access::Write, now_ms).await?.close().await
    }

    fn session(
        &self,
        connection: Arc<dyn Connection>,
        access: Access,
        control: ControlDocs,
    ) -> Result<Session, Error> {
        Ok(Session {
            replica: self.member.replica.clone(),
            codec: self.codec()?,
            chunks: self.chunks.clone(),
            access,
            control: Arc::new(control),
            all_chunks: self.options().all_chunks || connection.fills_the_replica(),
            keeps_attachments: self.options().all_chunks,
            device: Arc::new(self.device()),
            activity: self.activity.clone(),
            damaged: Arc::default(),
            connection,
        })
    }
}
