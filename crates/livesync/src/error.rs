use std::error::Error as _;
use std::io;
use std::path::{Path, PathBuf};

use codec::KeyError;
use codec::settings::SettingsError;
use local_store::StoreError;
use rebuilder::{FetchError, RebuildError};
use reconciler::Problem;
use replicator::{Refusal, RemoteError, StorageError};
use serde::{Deserialize, Serialize};
use setup_orchestrator::SetupError;
use streaming_fetch::Stage;

/// Why an operation failed. No message holds a secret or a note's content, but one may hold any other character.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The folder has no settings.
    #[error("{} is not a vault, nor inside one", .0.display())]
    NoVault(PathBuf),
    /// The folder already syncs with this other database.
    #[error("this folder already syncs with {0}")]
    OtherRemote(String),
    /// A later release wrote the state folder or the backup.
    #[error("this data has format {0}, which only a later release reads")]
    NewerFormat(i64),
    /// The settings or the secrets file is malformed.
    #[error("{0}")]
    Config(String),
    /// The request makes no sense as it stands.
    #[error("{0}")]
    Usage(String),
    /// What the request names does not exist.
    #[error("{0}")]
    NotFound(String),
    /// A condition of the request does not hold, so nothing was changed.
    #[error("{0}")]
    Precondition(String),
    /// Empty input would replace a file that has content.
    #[error("the input is empty, and {0} is not")]
    EmptyInput(datastructure::VaultPath),
    /// One path could not be dealt with.
    #[error("{}: {}", .0.path, .0.cause)]
    Path(Problem),
    /// A `rekey` met a file that it cannot read and check, and has not deleted the old database.
    #[error("could not copy {}: {}", .0.path, .0.cause)]
    Uncopied(Problem),
    /// This command, `rebuild` or `rekey`, has yet to finish in this folder.
    #[error("an earlier `livesync {0}` did not finish")]
    Interrupted(&'static str),
    /// A `rebuild` or `rekey` has yet to fill the database.
    #[error("the database is not whole yet: a rebuild or a rekey is under way, or was interrupted")]
    Rebuilding,
    /// A passphrase was offered for a database that has none.
    #[error("the database is not encrypted, so it has no passphrase")]
    NotEncrypted,
    /// The account is missing, or half of it.
    #[error("the server needs a user name and a password")]
    NeedsAccount,
    /// A garbage collection was asked of a bucket.
    #[error("`gc` is for CouchDB; `livesync rebuild` frees a bucket, and loses its history")]
    NeedsCouchDb,
    /// The operation would write to the server.
    #[error("this folder only pulls, and never writes to the server")]
    PullOnly,
    /// Another daemon has the vault.
    #[error("a daemon is already running on this vault, as process {0}")]
    DaemonRunning(u32),
    /// The daemon served the request, and it failed.
    #[error("{message}")]
    Relayed {
        /// The original's kind.
        kind: ErrorKind,
        /// The original's message, with its causes.
        message: String,
    },
    /// A file of our own could not be read or written.
    #[error("could not use {}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// The system's error.
        source: io::Error,
    },
    /// The address, Setup URI or settings file.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// A secret is missing or malformed.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The connection's options.
    #[error(transparent)]
    Options(Box<dyn std::error::Error + Send + Sync>),
    /// The local database.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The handshake, the server, or a round as a whole.
    #[error(transparent)]
    Sync(#[from] reconciler::Error),
    /// A clone or fetch, or the guard against an unfinished one.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// A rebuild.
    #[error(transparent)]
    Rebuild(#[from] RebuildError),
    /// A garbage collection.
    #[error(transparent)]
    Collection(#[from] gc::GcError),
    /// A backup file does not read back as it was written.
    #[error("the backup is damaged: {0}")]
    DamagedBackup(&'static str),
}

/// What a caller can tell apart, on either side of the daemon's socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each stands for the error or refusal of the same name")]
pub enum ErrorKind {
    Usage,
    NoVault,
    OtherRemote,
    NewerFormat,
    Config,
    NotFound,
    Precondition,
    EmptyInput,
    PullOnly,
    InUse,
    StoreDamaged,
    Unmounted,
    Paused,
    Unfinished,
    Uncopied,
    Interrupted,
    Rebuilding,
    NotEncrypted,
    NeedsAccount,
    NeedsCouchDb,
    NeedsServer,
    NeedsPassphrase,
    NeedsUriPassphrase,
    NeedsIdKey,
    WrongPassphrase,
    WrongIds,
    Denied,
    TooManyLogins,
    NoDatabase,
    Unreachable,
    NoPeer,
    PeerWaiting,
    NotAccepted,
    PeerUnusable,
    Tls,
    NotCouchDb,
    Empty,
    NotEmpty,
    Unsupported,
    SaltLost,
    Locked,
    Replaced,
    RolledBack,
    Wiped,
    Copied,
    Incompatible,
    Undecodable,
    IncompleteMark,
    Other,
}

impl Error {
    /// The kind of the innermost cause that has one.
    pub fn kind(&self) -> ErrorKind {
        use ErrorKind as Kind;
        match self {
            Self::NoVault(_) => Kind::NoVault,
            Self::OtherRemote(_) => Kind::OtherRemote,
            Self::NewerFormat(_) | Self::Store(StoreError::NewerFormat { .. }) => Kind::NewerFormat,
            Self::Config(_) | Self::Options(_) => Kind::Config,
            Self::NotFound(_) => Kind::NotFound,
            Self::Precondition(_) | Self::Rebuild(RebuildError::Declined) => Kind::Precondition,
            Self::Collection(gc::GcError::Devices(_) | gc::GcError::Declined(_)) => Kind::Precondition,
            Self::Collection(gc::GcError::IncompleteMark { after_sweep: false, .. }) => Kind::IncompleteMark,
            Self::EmptyInput(_) => Kind::EmptyInput,
            Self::Uncopied(_) => Kind::Uncopied,
            Self::Interrupted(_) => Kind::Interrupted,
            Self::Rebuilding => Kind::Rebuilding,
            Self::NotEncrypted => Kind::NotEncrypted,
            Self::NeedsAccount => Kind::NeedsAccount,
            Self::NeedsCouchDb => Kind::NeedsCouchDb,
            Self::PullOnly => Kind::PullOnly,
            Self::DaemonRunning(_) | Self::Store(StoreError::InUse) => Kind::InUse,
            Self::Store(error) if error.is_damage() => Kind::StoreDamaged,
            Self::Relayed { kind, .. } => *kind,
            Self::Key(KeyError::MissingPassphrase) => Kind::NeedsPassphrase,
            Self::Settings(SettingsError::PassphraseNeeded) => Kind::NeedsUriPassphrase,
            Self::Settings(SettingsError::UndecryptableUri | SettingsError::UndecryptableFile) => Kind::Other,
            Self::Usage(_) | Self::Settings(_) | Self::Key(_) => Kind::Usage,
            Self::Setup(SetupError::Paused) => Kind::Paused,
            Self::Setup(SetupError::Unfinished) => Kind::Unfinished,
            Self::Sync(reconciler::Error::Unmounted) => Kind::Unmounted,
            Self::Sync(reconciler::Error::Replication(error)) => replication_kind(error),
            // The policy crates carry our own errors through as their sources.
            _ => self
                .causes()
                .find_map(|cause| match cause.downcast_ref::<FetchError>() {
                    Some(FetchError::RemoteChanged) => Some(Kind::Replaced),
                    _ => cause.downcast_ref().map(Self::kind),
                })
                .unwrap_or(Kind::Other),
        }
    }

    /// The message, followed by those of its causes.
    pub fn describe(&self) -> String {
        self.causes().fold(self.to_string(), |text, cause| format!("{text}: {cause}"))
    }

    fn causes(&self) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
        std::iter::successors(self.source(), |&cause| cause.source())
    }

    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self + use<> {
        let path = path.to_owned();
        |source| Self::File { path, source }
    }
}

fn replication_kind(error: &replicator::Error) -> ErrorKind {
    use ErrorKind as Kind;
    match error {
        replicator::Error::Remote(error) => remote_kind(error),
        replicator::Error::NeedsServer => Kind::NeedsServer,
        replicator::Error::Undecodable(..) => Kind::Undecodable,
        replicator::Error::FastFetch(failure) if failure.stage == Stage::Transport => Kind::Unreachable,
        replicator::Error::FastFetch(failure) if failure.stage == Stage::Authentication => Kind::Denied,
        replicator::Error::Storage(error) if error.downcast_ref().is_some_and(StoreError::is_damage) => {
            Kind::StoreDamaged
        }
        replicator::Error::Refused(refusal) => match refusal {
            Refusal::Empty | Refusal::EmptyPrefix(_) => Kind::Empty,
            Refusal::NotEmpty => Kind::NotEmpty,
            Refusal::NotJoined => Kind::Unfinished,
            Refusal::Key(KeyError::MissingPassphrase) => Kind::NeedsPassphrase,
            Refusal::WrongPassphrase => Kind::WrongPassphrase,
            Refusal::MissingIdKey => Kind::NeedsIdKey,
            Refusal::WrongIds => Kind::WrongIds,
            Refusal::SaltLost => Kind::SaltLost,
            Refusal::NoSaltObject | Refusal::NoMilestone => Kind::Precondition,
            Refusal::Locked => Kind::Locked,
            Refusal::Replaced => Kind::Replaced,
            Refusal::Wiped => Kind::Wiped,
            Refusal::RolledBack | Refusal::PackGone(_) => Kind::RolledBack,
            Refusal::Copied => Kind::Copied,
            Refusal::Incompatible(_) => Kind::Incompatible,
            Refusal::NotLiveSync
            | Refusal::Version(_)
            | Refusal::Protocol(_)
            | Refusal::ChunkVersions
            | Refusal::Settings(_)
            | Refusal::Key(_) => Kind::Unsupported,
        },
        _ => Kind::Other,
    }
}

fn remote_kind(error: &RemoteError) -> ErrorKind {
    match error {
        RemoteError::Unreachable(_)
        | RemoteError::CutShort
        | RemoteError::Busy { .. }
        | RemoteError::Lagging(_) => ErrorKind::Unreachable,
        RemoteError::NoPeer(_) | RemoteError::PeerLost { .. } => ErrorKind::NoPeer,
        RemoteError::PeerWaiting(_) => ErrorKind::PeerWaiting,
        RemoteError::NotAcceptedBy { .. } => ErrorKind::NotAccepted,
        RemoteError::PeerUnusable { .. } => ErrorKind::PeerUnusable,
        RemoteError::Room(_) => ErrorKind::Config,
        RemoteError::Tls(_) => ErrorKind::Tls,
        RemoteError::Denied(_) => ErrorKind::Denied,
        RemoteError::TooManyLogins => ErrorKind::TooManyLogins,
        RemoteError::NoDatabase => ErrorKind::NoDatabase,
        RemoteError::NotCouchDb(_) | RemoteError::Intercepted(_) => ErrorKind::NotCouchDb,
        RemoteError::TooLarge | RemoteError::Protocol(_) | RemoteError::Bucket(_) => ErrorKind::Other,
    }
}

macro_rules! from_replication {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::Sync(replicator::Error::from(error).into())
            }
        }
    )*};
}

from_replication!(replicator::Error, Refusal, RemoteError, StorageError);
