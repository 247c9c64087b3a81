use std::time::Duration;

use codec::{EncodeError, FormatError, KeyError, VersionError};
use datastructure::DocId;
use streaming_fetch::{Failure, Stage};

/// Why an exchange with the remote stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A safety check failed before anything was written.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The server, or the way to it.
    #[error(transparent)]
    Remote(#[from] RemoteError),
    /// The local database.
    #[error(transparent)]
    Storage(#[from] StorageError),
    /// A document of ours has no wire form.
    #[error("could not encode a document")]
    Encode(#[from] EncodeError),
    /// The system has no random numbers to make a salt or a node id from.
    #[error("the system's random number generator failed")]
    Random,
    /// A control document did not read back as it was written.
    #[error("another device changed the {0} at the same moment")]
    Raced(&'static str),
    /// The remote is of a kind that cannot do this.
    #[error("this needs a central server, and peers have none")]
    NeedsServer,
    /// Fast Fetch could not read the feed, or store what it read.
    #[error(transparent)]
    FastFetch(Box<Failure>),
    /// Fast Fetch met a document that it cannot decode.
    #[error("could not decode the document {0}: {1}")]
    Undecodable(DocId, String),
    /// Chunks could not be had, for a reason that says nothing about them.
    #[error(transparent)]
    Delivery(chunk_delivery::Unavailable),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match (&failure.source, &failure.document, failure.stage) {
            (Some(cause), Some(id), Stage::Decryption) => Self::Undecodable(id.clone(), cause.to_string()),
            _ => match failure.source.as_ref().and_then(|source| source.downcast_ref::<RemoteError>()) {
                Some(error) => Self::Remote(error.clone()),
                None => Self::FastFetch(Box::new(failure)),
            },
        }
    }
}

impl From<RemoteError> for Failure {
    fn from(error: RemoteError) -> Self {
        let stage = match error {
            _ if error.is_transient() => Stage::Transport,
            RemoteError::Tls(_) => Stage::Transport,
            RemoteError::Denied(_) | RemoteError::TooManyLogins => Stage::Authentication,
            _ => Stage::Protocol,
        };
        let failure = Self::terminal(stage, error.to_string());
        Self { retryable: error.is_transient(), retry_after: error.retry_after(), ..failure }.caused_by(error)
    }
}

/// Why this device must not use the remote as it stands.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// There is nothing to join.
    #[error("the database is empty")]
    Empty,
    /// There is nothing to join under a bucket's prefix, which may hold this other object.
    #[error("{}; check `prefix` in the address, and its last slash", match .0 {
        Some(name) => format!("the bucket has no vault under this prefix, but has {name}"),
        None => "the bucket is empty under this prefix".to_owned(),
    })]
    EmptyPrefix(Option<String>),
    /// There is already something there.
    #[error("the database already holds documents")]
    NotEmpty,
    /// It has documents, but neither a version document nor a milestone.
    #[error("the database was not made by LiveSync: it has no version document")]
    NotLiveSync,
    /// This device has no membership yet.
    #[error("this folder has no record of its database: it has not finished joining, or its store was lost")]
    NotJoined,
    /// Its version document rules this client out.
    #[error(transparent)]
    Version(#[from] VersionError),
    /// Its sync parameters come from a later release.
    #[error("the database uses protocol version {0}, and this release knows only 2")]
    Protocol(u64),
    /// The accepted devices share no chunk format with this one.
    #[error("the database's devices need a chunk format that this release does not know")]
    ChunkVersions,
    /// Its shared settings make no sense.
    #[error("the database's settings cannot be used")]
    Settings(#[from] FormatError),
    /// A secret is missing.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// Its documents do not decrypt.
    #[error("the passphrase does not decrypt this database")]
    WrongPassphrase,
    /// Its ids come from a key that was not given.
    #[error("the database derives its ids from a key of its own, which was not given")]
    MissingIdKey,
    /// Its ids are not the ones that the secrets give.
    #[error("the database's ids do not match the id key or the passphrase")]
    WrongIds,
    /// It holds V2 ciphertext and no salt.
    #[error("the database is encrypted, but its salt is gone: CouchDB's own replication does not copy it")]
    SaltLost,
    /// The lock does not accept this device.
    #[error("the database is locked, and this device is not among those accepted")]
    Locked,
    /// Its salt or its time of creation has changed.
    #[error("the database was rebuilt or re-created since this device joined it")]
    Replaced,
    /// This device's marker is gone or has gone back.
    #[error("the database was restored from an older copy since this device last synced")]
    RolledBack,
    /// A bucket no longer has this pack, which the replica has applied.
    #[error("the bucket has lost the pack {0} since this device last synced: packs were deleted or merged")]
    PackGone(String),
    /// A bucket has neither packs nor a milestone any more.
    #[error("the vault was wiped from the bucket since this device last synced; no file was deleted here")]
    Wiped,
    /// A bucket has encrypted packs and no salt.
    #[error(
        "the bucket is encrypted, but its salt is gone; a sync on a device that has joined it puts the salt back"
    )]
    NoSaltObject,
    /// A bucket has packs and no milestone.
    #[error(
        "the bucket has packs, but no milestone that tells how they were written; a sync on a device that has joined it puts the milestone back"
    )]
    NoMilestone,
    /// Something else has moved this device's marker on.
    #[error("this folder's .livesync is a copy, or has one: another folder has synced as this device")]
    Copied,
    /// A setting that decides ids or readability differs.
    #[error("the database's `{0}` setting differs from this device's")]
    Incompatible(&'static str),
}

/// A failed request, classified by the adapter that saw it. It holds no content.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RemoteError {
    /// No connection could be made, or it broke or fell silent.
    #[error("could not reach the server: {0}")]
    Unreachable(String),
    /// The connection broke well into an answer, so a smaller one may get through.
    #[error("could not reach the server: the connection broke in the middle of an answer")]
    CutShort,
    /// A proxy or a captive portal answered in the server's place. That often passes.
    #[error("a proxy in front of the server answered in its place, with {0}")]
    Intercepted(String),
    /// The server or a proxy is in passing trouble.
    #[error("the server, or a proxy in front of it, answered with HTTP {status}")]
    Busy {
        /// The status code.
        status: u16,
        /// How long it asked to be left alone.
        retry_after: Option<Duration>,
    },
    /// One copy in a cluster is behind another.
    #[error("the server lists a revision of {0}, but does not send it yet")]
    Lagging(DocId),
    /// TLS could not be set up, as with an unknown certificate authority.
    #[error("could not establish a secure connection: {0}")]
    Tls(String),
    /// HTTP 401 or 403, with the server's reason.
    #[error("the server refused the account: {0}")]
    Denied(String),
    /// The server checks no password for a while, whoever caused the failures. Asking again does not prolong that.
    #[error("the server has locked the account for a while, after too many failed logins")]
    TooManyLogins,
    /// The database does not exist.
    #[error("the server has no such database")]
    NoDatabase,
    /// The request or its answer is larger than the server, a proxy or this client accepts.
    #[error(
        "a request or its answer is too large; raise the limit on the size of requests, in CouchDB or in a proxy in front of it"
    )]
    TooLarge,
    /// Something other than CouchDB answered.
    #[error("the answer is not CouchDB's: {0}")]
    NotCouchDb(String),
    /// CouchDB rejected the request, or answered in an unknown form.
    #[error("unexpected answer from the server: {0}")]
    Protocol(String),
    /// Object Storage cannot be used, for this reason.
    #[error("{0}")]
    Bucket(String),
    /// Nobody is in the room, perhaps for these reasons.
    #[error("no peer was reached{}", .0.iter().map(|trouble| format!("; {trouble}")).collect::<String>())]
    NoPeer(Vec<String>),
    /// Only peers that this device has not accepted are in the room, such as this one.
    #[error("no accepted peer is online, but `{0}` is waiting to be accepted")]
    PeerWaiting(String),
    /// A peer does not sync with this device.
    #[error("the peer `{name}` has not accepted this device, whose name is `{own}`")]
    NotAcceptedBy {
        /// The peer.
        name: String,
        /// This device's name.
        own: String,
    },
    /// An exchange with a peer broke off.
    #[error("the sync with the peer `{name}` broke off: {reason}")]
    PeerLost {
        /// The peer.
        name: String,
        /// How.
        reason: String,
    },
    /// A peer has another vault, or breaks the protocol.
    #[error("cannot sync with the peer `{name}`: {reason}")]
    PeerUnusable {
        /// The peer.
        name: String,
        /// Why not.
        reason: String,
    },
    /// The room cannot be entered with these settings.
    #[error("{0}")]
    Room(String),
}

impl RemoteError {
    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(_)
                | Self::CutShort
                | Self::Intercepted(_)
                | Self::Busy { .. }
                | Self::Lagging(_)
                | Self::PeerLost { .. }
        )
    }

    /// How long the server asked to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Busy { retry_after, .. } => *retry_after,
            _ => None,
        }
    }
}

/// A failure of local storage, in the adapter's own words.
pub type StorageError = Box<dyn std::error::Error + Send + Sync>;
