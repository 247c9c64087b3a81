//! Settings as people write them. The file and the command line go through the same checks.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use codec::settings::{BucketSettings, RemoteSettings, RoomSettings};
use datastructure::Fields;
use serde_json::Value;
use toml::Spanned;
use vault_fs::{STATE_DIR, Selection, platform};

use super::{Config, FILE, FORMAT_VERSION};
use crate::Error;

/// Written once, when the vault is set up.
const FIXED_KEYS: [&str; 2] = ["format", "node-id"];
/// These take one of a few words, in any case.
const KEYWORD_KEYS: [&str; 3] = ["auth", "chunks", "conflicts"];
const ROOM_LISTS: [&str; 4] = ["accept-peers", "relays", "stun-servers", "turn-servers"];

impl Config {
    /// Reads and checks the settings of the vault at `root`.
    pub fn load(root: &Path) -> Result<Self, Error> {
        Self::load_with(root, &[])
    }

    /// The same, with `changes` as for [`Self::set`]. What they replace is not checked, so they can mend the file.
    pub fn load_with(root: &Path, changes: &[(String, Vec<String>)]) -> Result<Self, Error> {
        let path = root.join(STATE_DIR).join(FILE);
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                return Err(Error::NoVault(root.to_owned()));
            }
            text => text.map_err(Error::at(&path))?,
        };
        let invalid = |offset: usize, message: &str| {
            let line = text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
            Error::Config(format!("{}, line {line}: {message}", path.display()))
        };
        let table: BTreeMap<Spanned<String>, toml::Value> = toml::from_str(&text)
            .map_err(|error| invalid(error.span().unwrap_or_default().start, error.message()))?;
        // A later release has keys that this one does not know, so the version is judged first.
        let format = table.get("format").and_then(toml::Value::as_integer);
        if let Some(found) = format.filter(|found| *found > FORMAT_VERSION.into()) {
            return Err(Error::NewerFormat(found));
        }

        let (mut config, mut seen) = (Self::default(), HashSet::new());
        if table.keys().any(|key| Self::key(key.get_ref()).starts_with("s3-")) {
            config.bucket = Some(BucketSettings::default());
        }
        if table.keys().any(|key| Self::key(key.get_ref()) == "relays") {
            config.room = Some(RoomSettings::default());
        }
        for (written, value) in &table {
            let (key, offset) = (Self::key(written.get_ref()), written.span().start);
            if !seen.insert(key.clone()) {
                return Err(invalid(offset, &format!("the setting `{key}` stands twice")));
            }
            let is_replaced = changes.iter().any(|(changed, _)| Self::key(changed) == key);
            if !is_replaced || FIXED_KEYS.contains(&key.as_str()) {
                config.read(&key, value).map_err(|error| invalid(offset, &error.to_string()))?;
            }
        }
        if !config.ca_file.as_os_str().is_empty() {
            config.ca_file = std::path::absolute(root).map_err(Error::at(root))?.join(&config.ca_file);
        }
        changes.iter().try_for_each(|(key, words)| config.set(key, words))?;
        config.check_patterns()?;
        let required = [("node-id", &config.node_id), ("url", &config.url), ("database", &config.database)];
        match required
            .iter()
            .find(|(key, value)| value.is_empty() && (*key != "url" || config.room.is_none()))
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

    /// A setting's name in the file, however it was typed.
    pub fn key(typed: &str) -> String {
        typed.trim().to_lowercase().replace('_', "-")
    }

    /// Each setting that a user may change, under its name in the file.
    pub fn values(&self) -> Fields {
        let mut values = serde_json::json!(self).as_object().cloned().unwrap_or_default();
        values.retain(|key, _| !FIXED_KEYS.contains(&key.as_str()));
        values
    }

    /// One of those.
    pub fn get(&self, key: &str) -> Result<Value, Error> {
        let unknown = || Error::Usage(format!("there is no setting `{key}`; `livesync config` lists them"));
        self.values().remove(key).ok_or_else(unknown)
    }

    /// Changes one setting from the words that a user typed. A list takes any number, and the others exactly one.
    pub fn set(&mut self, key: &str, words: &[String]) -> Result<(), Error> {
        let key = Self::key(key);
        self.get(&key)?;
        match (key.as_str(), words) {
            ("ca-file", [word]) if !word.is_empty() => {
                let file = std::fs::metadata(word).and_then(|_| std::path::absolute(word));
                self.assign(&key, &[file.map_err(Error::at(word.as_ref()))?.to_string_lossy().into()])
            }
            // Only here may it be the database's own URL: a stored base path can have the database's name too.
            ("url", [word]) => {
                self.assign(&key, words)?;
                let own =
                    RemoteSettings::from_url(word).ok().filter(|remote| remote.database == self.database);
                own.map_or(Ok(()), |remote| self.assign(&key, &[remote.url]))
            }
            ("relays", _) => self.assign(&key, words).and_then(|()| self.check_relays()),
            // A pattern that is being typed is checked even if it is not in use yet.
            _ if key.ends_with("-patterns") => {
                check_list(&key, words)?;
                self.assign(&key, words)
            }
            _ => self.assign(&key, words),
        }
    }

    /// Fails if a relay's address holds an account, since the settings are shown and logged.
    pub(crate) fn check_relays(&self) -> Result<(), Error> {
        let has_account =
            |relay: &String| relay.split(['/', '?']).nth(2).is_some_and(|host| host.contains('@'));
        match self.room.iter().flat_map(|room| &room.relays).any(has_account) {
            true => Err(Error::Usage("the address of a relay takes no user and no password".to_owned())),
            false => Ok(()),
        }
    }

    /// Fails if a pattern that is in use is malformed.
    pub(crate) fn check_patterns(&self) -> Result<(), Error> {
        let used = self.selection(false);
        check_list("only-patterns", &used.only_patterns)?;
        check_list("ignore-patterns", &used.ignore_patterns)?;
        check_list("hidden-only-patterns", &used.hidden_only_patterns)?;
        check_list("hidden-ignore-patterns", &used.hidden_ignore_patterns)
    }

    fn read(&mut self, key: &str, value: &toml::Value) -> Result<(), Error> {
        let word = |value: &toml::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        if items.iter().any(|item| item.is_array() || item.is_table()) {
            return Err(Error::Usage(format!("the setting `{key}` takes no table and no nested list")));
        }
        self.assign(key, &items.iter().map(word).collect::<Vec<_>>())?;
        if key.ends_with("-patterns") { self.check_patterns() } else { Ok(()) }
    }

    fn assign(&mut self, key: &str, words: &[String]) -> Result<(), Error> {
        let invalid = |expected: &str| Error::Usage(format!("the setting `{key}` takes {expected}"));
        let mut all = serde_json::json!(self);
        all[key] = match (&all[key], words) {
            (Value::Null, _) => return self.get(key).map(drop),
            (Value::Array(_), _) if self.room.is_some() && ROOM_LISTS.contains(&key) => {
                room_list(key, words)?.into()
            }
            (Value::Array(_), _) => words.iter().filter(|word| !word.is_empty()).cloned().collect(),
            (Value::Bool(_), [word]) => {
                word.trim().to_lowercase().parse::<bool>().map_err(|_| invalid("true or false"))?.into()
            }
            (Value::Number(_), [word]) if key == "max-wire-payload" => {
                let bytes =
                    word.trim().parse().ok().filter(|bytes| RoomSettings::WIRE_PAYLOAD.contains(bytes));
                bytes.ok_or_else(|| invalid("a number from 800 to 15360"))?.into()
            }
            (Value::Number(_), [word]) => {
                word.trim().parse::<u32>().map_err(|_| invalid("a whole number"))?.into()
            }
            (_, [word]) if key == "url" && self.room.is_some() => match word.is_empty() {
                true => "".into(),
                false => return Err(invalid("nothing among peers, who meet at the `relays`")),
            },
            (_, [word]) if key == "url" => server_url(word)?.into(),
            (_, [word]) if key == "database" && word.trim().is_empty() => return Err(invalid("a name")),
            (_, [word]) if key == "s3-prefix" || (key == "database" && self.room.is_some()) => {
                word.as_str().into()
            }
            (_, [word]) if KEYWORD_KEYS.contains(&key) => word.trim().to_lowercase().into(),
            (_, [word]) => word.trim().into(),
            _ => return Err(invalid("one value")),
        };
        *self = serde_json::from_value(all)
            .map_err(|error| Error::Usage(format!("the setting `{key}`: {error}")))?;
        Ok(())
    }
}

fn check_list(key: &str, patterns: &[String]) -> Result<(), Error> {
    let selection = Selection { only_patterns: patterns.to_vec(), ..Selection::default() };
    selection.check().map_err(|error| Error::Usage(format!("in the setting `{key}`, {error}")))
}

/// Names lose their stray spaces. Addresses may also be parted by commas, as the plug-in has them.
fn room_list(key: &str, words: &[String]) -> Result<Vec<String>, Error> {
    let schemes: &[&str] = match key {
        "relays" => &["wss://", "ws://"],
        "stun-servers" => &["stun:"],
        "turn-servers" => &["turn:", "turns:"],
        _ => &[],
    };
    let items = words.iter().flat_map(|word| word.split(|c| c == ',' && !schemes.is_empty()));
    let checked = items.map(str::trim).filter(|item| !item.is_empty()).map(|item| {
        let rest =
            |scheme: &str| item.get(scheme.len()..).filter(|_| item.to_lowercase().starts_with(scheme));
        match schemes.iter().find_map(|scheme| Some(format!("{scheme}{}", rest(scheme)?))) {
            Some(address) => Ok(address),
            None if schemes.is_empty() => Ok(item.to_owned()),
            None => Err(Error::Usage(format!("each of the `{key}` begins with {}", schemes.join(" or ")))),
        }
    });
    checked.collect()
}

fn server_url(typed: &str) -> Result<String, Error> {
    // With any name for the database, the whole path counts as the server's.
    let remote = RemoteSettings::at(typed, "any")?;
    // The settings are shown and logged.
    if remote.user.is_some() || remote.password.is_some() {
        return Err(Error::Usage(
            "the setting `url` takes no account; `livesync config user` and `livesync config password` store one"
                .to_owned(),
        ));
    }
    Ok(remote.url)
}
