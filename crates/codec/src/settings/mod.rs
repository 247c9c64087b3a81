//! The forms in which users pass a configuration around: database URLs, connection strings, Setup URIs, QR
//! payloads and the plug-in's `data.json`.
//!
//! ```
//! use codec::settings::RemoteSettings;
//!
//! let remote = RemoteSettings::from_url("https://alice:p@ss@couch.example.com/_utils/#/database/notes/_all_docs")?;
//! assert_eq!((remote.url.as_str(), remote.database.as_str()), ("https://couch.example.com", "notes"));
//! # Ok::<(), codec::settings::SettingsError>(())
//! ```

mod address;
mod bucket;
mod file;
mod object;
mod qr;
mod room;
mod setup_uri;

use std::fmt;

pub use bucket::BucketSettings;
use datastructure::Fields;
pub use room::RoomSettings;
use secrecy::SecretString;
pub use setup_uri::Expiry;

use crate::{FormatError, KeyError, Secrets};

/// Where a database is, and all that a device needs to join it. Its `Debug` form shows no secret.
#[derive(Clone, Default)]
pub struct RemoteSettings {
    /// The server's base URL, with no credentials and no trailing slash.
    pub url: String,
    /// The name of the database, not percent-encoded.
    pub database: String,
    /// Present if the remote is Object Storage.
    pub bucket: Option<BucketSettings>,
    /// Present if the remote is other devices.
    pub room: Option<RoomSettings>,
    /// The password of a room's TURN servers.
    pub turn_password: Option<SecretString>,
    /// The account for Basic authentication.
    pub user: Option<String>,
    /// Its password.
    pub password: Option<SecretString>,
    /// Headers for every request. Their values are often secrets.
    pub custom_headers: Vec<(String, String)>,
    /// Replaces Basic authentication.
    pub jwt: Option<Jwt>,
    /// The end-to-end secrets.
    pub secrets: Secrets,
    /// The other official settings, which hold no secret. Those of other kinds of remote, and keys that we do
    /// not know, are left out when reading. A URL or connection string has none.
    pub values: Fields,
}

/// How to sign a JSON Web Token for CouchDB.
#[derive(Clone, Debug)]
pub struct Jwt {
    /// `HS256`, `HS512`, `ES256` or `ES512`, as the settings spell it. It is not checked here.
    pub algorithm: String,
    /// Base64 of the shared secret, or a PKCS#8 key.
    pub key: SecretString,
    /// The key's id, or empty.
    pub kid: String,
    /// The account.
    pub subject: String,
    /// How long a token lasts.
    pub minutes: u32,
}

/// Why a configuration cannot be read or written. No variant quotes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingsError {
    /// The address cannot be parsed.
    #[error("not a server address: {0}")]
    InvalidUrl(&'static str),
    /// The address names no database.
    #[error("the address names no database; add its name, as in https://couch.example.com/notes")]
    MissingDatabase,
    /// The settings of Object Storage name no bucket.
    #[error(
        "the settings name no bucket; add its name, as in sls+s3://KEY:SECRET@s3.example.com/?bucket=notes"
    )]
    MissingBucket,
    /// Peer-to-peer settings name no room.
    #[error(
        "the settings name no room; add one, as in sls+p2p://:PASSPHRASE@ROOM?relays=wss://relay.example.com"
    )]
    MissingRoom,
    /// The settings have no address.
    #[error("the settings name no CouchDB server and no endpoint")]
    MissingServer,
    /// The Setup URI or settings file has a passphrase of its own, and none was given.
    #[error("the settings are protected by a passphrase of their own, and none was given")]
    PassphraseNeeded,
    /// The passphrase is wrong or the URI has expired; the two cannot be told apart.
    #[error(
        "the Setup URI cannot be opened: its passphrase is wrong, it has expired, or it was copied in part"
    )]
    UndecryptableUri,
    /// The secrets in a settings file fail authentication.
    #[error(
        "the secrets in the settings file cannot be decrypted: the passphrase is wrong, or the file is damaged"
    )]
    UndecryptableFile,
    /// The text does not have the form that was asked for.
    #[error("the settings are malformed: {0}")]
    Malformed(&'static str),
    /// `idDerivationVersion` is 1 without a key, or 0 with one.
    #[error("the settings need an id key and have none, or have one that they do not use")]
    IdKeyMismatch,
    /// A setting has an unknown value.
    #[error(transparent)]
    Value(#[from] FormatError),
    /// A secret is missing or damaged.
    #[error(transparent)]
    Key(#[from] KeyError),
}

/// Reads one `Name: value` from each line. Lines that lack either are skipped, and the last of a name wins.
pub fn parse_custom_headers(text: &str) -> Vec<(String, String)> {
    let headers = text.lines().filter_map(|line| line.split_once(':'));
    let headers = headers.map(|(name, value)| (name.trim(), value.trim()));
    let mut seen = std::collections::HashSet::new();
    let mut last: Vec<_> = headers
        .rev()
        .filter(|(name, value)| {
            !name.is_empty() && !value.is_empty() && seen.insert(name.to_ascii_lowercase())
        })
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect();
    last.reverse();
    last
}

impl fmt::Debug for RemoteSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteSettings")
            .field("url", &self.url)
            .field("database", &self.database)
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

/// Removes the white space, BOM and pairs of quotes that come along with pasted text.
fn unquote(pasted: &str) -> &str {
    const PAIRS: [(char, char); 6] =
        [('"', '"'), ('\'', '\''), ('`', '`'), ('<', '>'), ('“', '”'), ('‘', '’')];

    let mut text = pasted;
    loop {
        text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{FEFF}');
        match PAIRS.iter().find_map(|&(open, close)| text.strip_prefix(open)?.strip_suffix(close)) {
            Some(inner) => text = inner,
            None => return text,
        }
    }
}

fn strip_prefix_ignoring_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (head, rest) = text.split_at_checked(prefix.len())?;
    head.eq_ignore_ascii_case(prefix).then_some(rest)
}

fn non_empty<T: From<String>>(text: String) -> Option<T> {
    (!text.is_empty()).then(|| text.into())
}
