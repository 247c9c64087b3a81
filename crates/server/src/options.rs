use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use local_store::StoreError;
use secrecy::SecretString;

/// What a [`Server`](crate::Server) serves, where, and to whom.
#[derive(Clone, Debug)]
pub struct Options {
    /// The folder that holds its data. It is created if need be.
    pub dir: PathBuf,
    /// Port 0 picks a free one.
    pub listen: SocketAddr,
    /// The admin. The other accounts are in [`Accounts`](crate::Accounts).
    pub account: Account,
    /// Without it, the server speaks plain HTTP.
    pub tls: Option<Tls>,
    /// Limits on requests, connections and logins.
    pub limits: Limits,
}

impl Options {
    /// Plain HTTP on `127.0.0.1:5984`, with the account that `dir` remembers.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 5984).into();
        Self { dir: dir.into(), listen, account: Account::default(), tls: None, limits: Limits::default() }
    }
}

/// The admin's account. What is given here replaces what the folder remembers.
#[derive(Clone, Debug, Default)]
pub struct Account {
    /// `admin` in a new folder, unless given.
    pub user: Option<String>,
    /// Generated in a new folder, unless given.
    pub password: Option<SecretString>,
}

impl Account {
    /// An account with both parts given.
    pub fn new(user: &str, password: &str) -> Self {
        Self { user: Some(user.to_owned()), password: Some(password.into()) }
    }
}

/// The PEM files for HTTPS.
#[derive(Clone, Debug)]
pub struct Tls {
    /// The server's certificate, then any intermediate ones.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

/// Bounds on what clients may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Bytes in a `_bulk_docs` request, before and after decompression. Large ones wait on disk.
    pub request_bytes: u64,
    /// Bytes in one document.
    pub document_bytes: u64,
    /// Connections open at once.
    pub connections: usize,
    /// How long a client may stall while sending a request or reading an answer.
    pub idle: Duration,
    /// How many different wrong logins lock an address out.
    pub failed_logins: usize,
    /// How long failed logins count, from the first.
    pub lockout: Duration,
}

impl Default for Limits {
    /// The two sizes are the least that pass the plug-in's configuration check.
    fn default() -> Self {
        Self {
            request_bytes: 4 << 30,
            document_bytes: 50_000_000,
            connections: 512,
            idle: Duration::from_secs(120),
            failed_logins: 10,
            lockout: Duration::from_secs(300),
        }
    }
}

/// Why a server did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The address is taken, or is not this machine's.
    #[error("could not listen on {address}")]
    Listen {
        /// The address.
        address: SocketAddr,
        /// The system's error.
        source: io::Error,
    },
    /// A certificate or key is unusable.
    #[error("could not use {} for TLS: {reason}", path.display())]
    Tls {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// The given name or password is unusable.
    #[error("the account is unusable: {0}")]
    Account(&'static str),
    /// The folder holds something else, such as a vault.
    #[error("{} is not empty, and holds no server's data", .0.display())]
    ForeignFolder(PathBuf),
    /// One process at a time can use a folder.
    #[error("another server is using this folder")]
    InUse,
    /// A later release wrote the folder.
    #[error("the server's data has format {found}, which only a later release reads")]
    NewerFormat {
        /// What its format file says.
        found: u32,
    },
    /// One of the server's own files cannot be read or written.
    #[error("could not use {}", path.display())]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        source: io::Error,
    },
    /// The databases cannot be opened.
    #[error("{0}")]
    Store(StoreError),
}

impl From<StoreError> for StartError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::InUse => Self::InUse,
            StoreError::NewerFormat { found } => Self::NewerFormat { found },
            error => Self::Store(error),
        }
    }
}
