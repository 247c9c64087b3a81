//! `.livesync/config.toml`: everything about a vault that is no secret.

use std::path::{Path, PathBuf};

use codec::settings::RemoteSettings;
use datastructure::Fields;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use vault_fs::{STATE_DIR, Selection, platform};

use crate::Error;

pub(crate) const FILE: &str = "config.toml";
/// The layout of the state folder and of what its files hold. A higher one is refused.
const FORMAT_VERSION: u32 = 1;
/// Written once, when the vault is set up.
const FIXED_KEYS: [&str; 2] = ["format", "node-id"];
/// These take one of a few words, in any case.
const KEYWORD_KEYS: [&str; 3] = ["auth", "chunks", "conflicts"];

/// A vault's settings. The database's own settings come from the server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// The version of the state folder's layout.
    pub format: u32,
    /// This device's id in the milestone.
    pub node_id: String,
    /// The name under which other devices list this one.
    pub device_name: String,
    /// The server's base URL.
    pub url: String,
    /// The database's name.
    pub database: String,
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
    /// What happens to a conflict that cannot be merged.
    pub conflicts: Conflicts,
    /// Files above this many MiB are not synced. 0 lifts the limit.
    pub max_size_mb: u64,
    /// If there are any, only these folders are synced.
    pub only: Vec<String>,
    /// Whether `.obsidian` and other hidden files are synced.
    pub hidden: bool,
    /// Whether they may be sent to an obfuscated database that would show their names.
    pub expose_hidden_names: bool,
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
    /// None: they are fetched when a file is written.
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
            auth: Auth::default(),
            ca_file: PathBuf::new(),
            timeout: 60,
            chunks: Chunks::default(),
            pull_only: false,
            conflicts: Conflicts::default(),
            max_size_mb: 50,
            only: Vec::new(),
            hidden: false,
            expose_hidden_names: false,
            ignore_files: Vec::new(),
            only_patterns: Vec::new(),
            ignore_patterns: Vec::new(),
            hidden_only_patterns: Vec::new(),
            hidden_ignore_patterns: Vec::new(),
        }
    }
}

impl Config {
    /// Reads the settings of the vault at `root`.
    pub fn load(root: &Path) -> Result<Self, Error> {
        let path = root.join(STATE_DIR).join(FILE);
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                return Err(Error::NoVault(root.to_owned()));
            }
            text => text.map_err(Error::at(&path))?,
        };
        let invalid = |error: toml::de::Error| {
            let line =
                error.span().and_then(|span| text.get(..span.start)).map(|before| before.split('\n').count());
            let line = line.map(|line| format!(", line {line}")).unwrap_or_default();
            Error::Config(format!("{}{line}: {}", path.display(), error.message()))
        };
        // A later release has keys that this one does not know, so the version is judged first.
        let format =
            text.parse::<toml::Table>().map_err(invalid)?.get("format").and_then(toml::Value::as_integer);
        if let Some(found) = format.filter(|found| *found > FORMAT_VERSION.into()) {
            return Err(Error::NewerFormat(found));
        }
        let config: Self = toml::from_str(&text).map_err(invalid)?;
        match [("node-id", &config.node_id), ("url", &config.url), ("database", &config.database)]
            .iter()
            .find(|(_, value)| value.is_empty())
        {
            Some((key, _)) => Err(Error::Config(format!("{} has no `{key}`", path.display()))),
            None => Ok(config),
        }
    }

    /// Writes them.
    pub fn save(&self, root: &Path) -> Result<(), Error> {
        let path = root.join(STATE_DIR).join(FILE);
        let text = toml::to_string(self).map_err(|error| Error::Config(error.to_string()))?;
        platform::write_private(&path, text.as_bytes()).map_err(Error::at(&path))
    }

    /// Each setting that a user may change, under its name in the file.
    pub fn values(&self) -> Fields {
        let mut values = serde_json::json!(self).as_object().cloned().unwrap_or_default();
        values.retain(|key, _| !FIXED_KEYS.contains(&key.as_str()));
        values
    }

    /// Changes one setting from the words that a user typed. A list takes any number, and the others exactly one.
    pub fn set(&mut self, key: &str, words: &[String]) -> Result<(), Error> {
        let invalid = |expected: &str| Error::Usage(format!("the setting `{key}` takes {expected}"));
        let value = match (self.values().get(key), words) {
            (None, _) => {
                return Err(Error::Usage(format!(
                    "there is no setting `{key}`; `livesync config` lists them"
                )));
            }
            (Some(Value::Array(_)), _) => words.iter().filter(|word| !word.is_empty()).cloned().collect(),
            (Some(Value::Bool(_)), [word]) => {
                word.trim().to_lowercase().parse::<bool>().map_err(|_| invalid("true or false"))?.into()
            }
            (Some(Value::Number(_)), [word]) => {
                word.trim().parse::<u32>().map_err(|_| invalid("a whole number"))?.into()
            }
            (Some(_), [word]) if key == "ca-file" && !word.is_empty() => {
                let file = std::fs::metadata(word).and_then(|_| std::path::absolute(word));
                file.map_err(Error::at(word.as_ref()))?.to_string_lossy().into()
            }
            (Some(_), [word]) if key == "url" => self.server_url(word)?.into(),
            (Some(_), [word]) if key == "database" && word.trim().is_empty() => {
                return Err(invalid("a name"));
            }
            (Some(_), [word]) if KEYWORD_KEYS.contains(&key) => word.trim().to_lowercase().into(),
            (Some(_), [word]) => word.trim().into(),
            (Some(_), _) => return Err(invalid("one value")),
        };
        let mut all = serde_json::json!(self);
        all[key] = value;
        let changed: Self = serde_json::from_value(all)
            .map_err(|error| Error::Usage(format!("the setting `{key}`: {error}")))?;
        if key.ends_with("-patterns") {
            changed.selection(false).check().map_err(|error| Error::Usage(error.to_string()))?;
        }
        *self = changed;
        Ok(())
    }

    /// The base URL in `typed`, which may be that of the server or of this database on it.
    fn server_url(&self, typed: &str) -> Result<String, Error> {
        let remote = match RemoteSettings::from_url(typed) {
            Ok(remote) if remote.database == self.database => remote,
            _ => RemoteSettings::at(typed, &self.database)?,
        };
        // The settings are shown and logged.
        if remote.user.is_some() || remote.password.is_some() {
            return Err(Error::Usage(
                "the setting `url` takes no account; `livesync config user` and `livesync config password` store one"
                    .to_owned(),
            ));
        }
        Ok(remote.url)
    }

    /// Takes over the plug-in's filters, from its settings or from those that a database publishes.
    pub(crate) fn adopt(&mut self, official: &Fields) {
        let list = |key: &str, separator: &str| {
            let items = official.get(key)?.as_str()?.split(separator);
            Some(items.map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect::<Vec<_>>())
        };
        if let Some(megabytes) = official.get("syncMaxSizeInMB").and_then(Value::as_f64) {
            self.max_size_mb = megabytes.ceil() as u64;
        }
        if let Some(is_used) = official.get("useIgnoreFiles").and_then(Value::as_bool) {
            self.ignore_files = if is_used {
                list("ignoreFiles", ",").unwrap_or(vec![".gitignore".to_owned()])
            } else {
                Vec::new()
            };
            self.ignore_files.retain(|name| !name.contains(['/', '\\']));
        }
        for (key, separator, patterns) in [
            ("syncOnlyRegEx", "|[]|", &mut self.only_patterns),
            ("syncIgnoreRegEx", "|[]|", &mut self.ignore_patterns),
            ("syncInternalFilesTargetPatterns", ",", &mut self.hidden_only_patterns),
            ("syncInternalFilesIgnorePatterns", ",", &mut self.hidden_ignore_patterns),
        ] {
            if let Some(sources) = list(key, separator) {
                *patterns = sources.iter().map(|source| source.replace([' ', '\n'], "")).collect();
            }
        }
    }

    pub(crate) fn selection(&self, case_sensitive: bool) -> Selection {
        let Self {
            hidden,
            only,
            ignore_files,
            only_patterns,
            ignore_patterns,
            hidden_only_patterns,
            hidden_ignore_patterns,
            ..
        } = self.clone();
        Selection {
            hidden,
            only,
            ignore_files,
            only_patterns,
            ignore_patterns,
            hidden_only_patterns,
            hidden_ignore_patterns,
            case_sensitive,
        }
    }

    pub(crate) fn reconciler_settings(&self) -> reconciler::Settings {
        reconciler::Settings {
            max_file_bytes: (self.max_size_mb > 0).then(|| self.max_size_mb.saturating_mul(1 << 20)),
            keep_both: self.conflicts == Conflicts::KeepBoth,
            expose_hidden_names: self.expose_hidden_names,
        }
    }
}
