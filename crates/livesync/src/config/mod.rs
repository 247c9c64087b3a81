//! `.livesync/config.toml`: everything about a vault that is no secret.

mod credentials;
mod plugin;
mod text;

use std::path::PathBuf;

use codec::settings::{BucketSettings, RoomSettings};
use serde::{Deserialize, Serialize};
use vault_fs::Selection;

pub use self::credentials::Credentials;
pub use self::plugin::EnabledPlugin;

pub(crate) const FILE: &str = "config.toml";
pub(crate) const SECRETS_FILE: &str = "secrets.json";
/// The layout of the state folder and of what its files hold. A higher one is refused.
const FORMAT_VERSION: u32 = 1;
/// The plug-in's name for [`Config::accept_unencrypted`].
pub(crate) const ACCEPT_UNENCRYPTED: &str = "acceptUnencryptedContent";

/// A vault's settings. The database's own settings come from the server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Config {
    /// The version of the state folder's layout.
    pub format: u32,
    /// This device's id in the milestone.
    pub node_id: String,
    /// The name under which other devices list this one.
    pub device_name: String,
    /// The server's base URL, or a bucket's endpoint. Peers have none.
    pub url: String,
    /// The name of the database, the bucket or the room.
    pub database: String,
    /// Present if the remote is Object Storage. Its keys begin with `s3-`.
    #[serde(flatten)]
    pub bucket: Option<BucketSettings>,
    /// Present if the remote is other devices.
    #[serde(flatten)]
    pub room: Option<RoomSettings>,
    /// How the password is presented.
    pub auth: Auth,
    /// PEM certificates to trust beside the system's, or empty.
    pub ca_file: PathBuf,
    /// Seconds that the server may stay silent.
    pub timeout: u64,
    /// Which chunks are held here.
    pub chunks: Chunks,
    /// Whether nothing is ever written to the server.
    pub pull_only: bool,
    /// Whether a change made here is undone. A mirror only pulls, whatever `pull_only` says.
    pub mirror: bool,
    /// What happens to a conflict that cannot be merged.
    pub conflicts: Conflicts,
    /// Files above this many MiB are not synced. 0 lifts the limit.
    pub max_size_mb: u64,
    /// For how many days this device keeps a version after it was replaced. 0 keeps none.
    pub history_days: u32,
    /// How many MiB of that history may be attachments.
    pub history_size_mb: u64,
    /// If there are any, only these folders are synced.
    pub only: Vec<String>,
    /// Whether `.obsidian` and other hidden files are synced.
    pub hidden: bool,
    /// Whether they may be sent to an obfuscated database that would show their names.
    pub expose_hidden_names: bool,
    /// Whether an encrypted database's unencrypted documents are read. Anyone at the server can write those.
    pub accept_unencrypted: bool,
    /// The plug-in's `ignoreFiles`.
    pub ignore_files: Vec<String>,
    /// The plug-in's `syncOnlyRegEx`.
    pub only_patterns: Vec<String>,
    /// The plug-in's `syncIgnoreRegEx`.
    pub ignore_patterns: Vec<String>,
    /// The plug-in's `syncInternalFilesTargetPatterns`.
    pub hidden_only_patterns: Vec<String>,
    /// The plug-in's `syncInternalFilesIgnorePatterns`.
    pub hidden_ignore_patterns: Vec<String>,
}

/// How a password is presented. JWT settings, where there are any, take its place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Auth {
    /// With every request.
    #[default]
    Basic,
    /// Once, for a session cookie.
    Cookie,
}

/// Which chunks a device holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Chunks {
    /// No chunks: they are fetched when a file is written. Of a bucket's chunks, only the small ones.
    #[default]
    OnDemand,
    /// A full replica.
    All,
}

/// What happens to a conflict that cannot be merged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conflicts {
    /// It stays in the revision tree until someone resolves it.
    #[default]
    Report,
    /// Each losing side becomes a file of its own.
    KeepBoth,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            format: FORMAT_VERSION,
            node_id: String::new(),
            device_name: gethostname::gethostname().to_string_lossy().into_owned(),
            url: String::new(),
            database: String::new(),
            bucket: None,
            room: None,
            auth: Auth::default(),
            ca_file: PathBuf::new(),
            timeout: 60,
            chunks: Chunks::default(),
            pull_only: false,
            mirror: false,
            conflicts: Conflicts::default(),
            max_size_mb: 50,
            history_days: 30,
            history_size_mb: 100,
            only: Vec::new(),
            hidden: false,
            expose_hidden_names: false,
            accept_unencrypted: false,
            ignore_files: Vec::new(),
            only_patterns: Vec::new(),
            ignore_patterns: Vec::new(),
            hidden_only_patterns: Vec::new(),
            hidden_ignore_patterns: Vec::new(),
        }
    }
}

impl Config {
    /// What tells one remote from another on the same server: the database, and a bucket's prefix.
    pub(crate) fn place(&self) -> (&str, Option<&str>) {
        (&self.database, self.bucket.as_ref().map(|bucket| bucket.prefix.as_str()))
    }

    pub(crate) fn selection(&self, case_sensitive: bool) -> Selection {
        // Patterns that are not in use need not be valid.
        let if_hidden = |patterns: &[String]| if self.hidden { patterns.to_vec() } else { Vec::new() };
        Selection {
            hidden: self.hidden,
            only: self.only.clone(),
            ignore_files: self.ignore_files.clone(),
            only_patterns: self.only_patterns.clone(),
            ignore_patterns: self.ignore_patterns.clone(),
            hidden_only_patterns: if_hidden(&self.hidden_only_patterns),
            hidden_ignore_patterns: if_hidden(&self.hidden_ignore_patterns),
            case_sensitive,
        }
    }

    pub(crate) fn reconciler_settings(&self) -> reconciler::Settings {
        reconciler::Settings {
            max_file_bytes: (self.max_size_mb > 0).then(|| self.max_size_mb.saturating_mul(1 << 20)),
            keep_both: self.conflicts == Conflicts::KeepBoth,
            // In a bucket and among peers, a hidden file's name is as safe as any other.
            expose_hidden_names: self.expose_hidden_names || self.bucket.is_some() || self.room.is_some(),
        }
    }
}
