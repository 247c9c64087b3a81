//! The plug-in's own settings: taking them over, and noticing that it syncs the same folder.

use std::fs;
use std::path::Path;

use codec::settings::{RemoteSettings, SettingsError};
use datastructure::Fields;
use serde_json::Value;

use super::Config;

const PLUGIN_ID: &str = "obsidian-livesync";

/// The plug-in, enabled in a folder that this client syncs too. Each would take the other's writes for the user's edits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnabledPlugin {
    /// It has the same server and database.
    SameDatabase,
    /// Its settings have a passphrase, or name the database at another address, which may be the same server's.
    PerhapsSameDatabase,
}

impl EnabledPlugin {
    /// Looks in the vault at `root`. A plug-in that is off, not set up, or has another database does not count.
    pub fn find(root: &Path) -> Option<Self> {
        let config = Config::load(root).ok()?;
        // Obsidian's folder is `.obsidian` by default, and can have any name that begins with a dot.
        let entries = fs::read_dir(root).ok()?.flatten();
        entries
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"."))
            .find_map(|entry| Self::in_folder(&entry.path(), &config))
    }

    fn in_folder(folder: &Path, config: &Config) -> Option<Self> {
        let enabled = fs::read_to_string(folder.join("community-plugins.json")).ok()?;
        let enabled: Vec<String> = serde_json::from_str(enabled.trim_start_matches('\u{feff}')).ok()?;
        enabled.iter().find(|id| *id == PLUGIN_ID)?;
        let text = fs::read_to_string(folder.join("plugins").join(PLUGIN_ID).join("data.json")).ok()?;
        match RemoteSettings::from_settings_file(&text, None) {
            Ok(theirs)
                if (&theirs.database[..], theirs.bucket.as_ref().map(|bucket| &bucket.prefix[..]))
                    != config.place() =>
            {
                None
            }
            Ok(theirs) if theirs.values.get("isConfigured") == Some(&false.into()) => None,
            Ok(theirs) if theirs.url == config.url => Some(Self::SameDatabase),
            Ok(_) | Err(SettingsError::PassphraseNeeded) => Some(Self::PerhapsSameDatabase),
            Err(_) => None,
        }
    }
}

impl Config {
    /// Takes over the plug-in's filters, from its settings or from those that a database publishes. Returns the keys
    /// whose values it could not read.
    pub(crate) fn adopt(&mut self, official: &Fields) -> Vec<&'static str> {
        let mut source = Source { official, unreadable: Vec::new() };
        if let Some(megabytes) = source.read("syncMaxSizeInMB", number) {
            self.max_size_mb = (megabytes.ceil() as u32).into();
        }
        if let Some(is_used) = source.read("useIgnoreFiles", Value::as_bool) {
            self.ignore_files = if is_used {
                source.list("ignoreFiles", ",").unwrap_or(vec![".gitignore".to_owned()])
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
            if let Some(sources) = source.list(key, separator) {
                *patterns = sources.iter().map(|source| source.replace([' ', '\n'], "")).collect();
            }
        }
        source.unreadable
    }
}

struct Source<'a> {
    official: &'a Fields,
    unreadable: Vec<&'static str>,
}

impl<'a> Source<'a> {
    fn read<T>(&mut self, key: &'static str, parse: impl FnOnce(&'a Value) -> Option<T>) -> Option<T> {
        let parsed = parse(self.official.get(key).filter(|value| !value.is_null())?);
        self.unreadable.extend(parsed.is_none().then_some(key));
        parsed
    }

    fn list(&mut self, key: &'static str, separator: &str) -> Option<Vec<String>> {
        let items = self.read(key, Value::as_str)?.split(separator).map(str::trim);
        Some(items.filter(|item| !item.is_empty()).map(str::to_owned).collect())
    }
}

/// JavaScript computes with a quoted number as with any other, so the plug-in accepts one.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number| number.is_finite())
}
