//! `.livesync/secrets.json`, which only its owner can read.
//!
//! On a file system without modes, it only names a file in the user's configuration folder.

use std::path::{Path, PathBuf};

use codec::settings::{Jwt, RemoteSettings};
use codec::{IdKey, Secrets};
use datastructure::Fields;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::json;
use vault_fs::{STATE_DIR, platform, private};

use super::{Config, SECRETS_FILE};
use crate::Error;
use crate::environment::{Environment, System};

/// Everything that opens a database.
#[derive(Clone, Default)]
pub struct Credentials {
    /// The CouchDB account, or a bucket's access key.
    pub user: Option<String>,
    /// Its password, the secret key, or a room's passphrase.
    pub password: Option<SecretString>,
    /// The password of a room's TURN servers.
    pub turn_password: Option<SecretString>,
    /// The end-to-end passphrase.
    pub passphrase: Option<SecretString>,
    /// The key behind a version 13 database's ids.
    pub id_key: Option<IdKey>,
    /// Headers for every request, which often carry a proxy's token.
    pub headers: Vec<(String, String)>,
    /// Takes the place of the account.
    pub jwt: Option<Jwt>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    user: Option<String>,
    password: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    turn_password: Option<String>,
    passphrase: Option<String>,
    id_key: Option<String>,
    headers: Vec<(String, String)>,
    jwt: Option<StoredJwt>,
    /// See [`path_elsewhere`].
    #[serde(skip_serializing)]
    kept_as: Option<String>,
}

impl Stored {
    fn read(path: &Path) -> Result<Self, Error> {
        let text = match std::fs::read_to_string(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Self::default()),
            text => text.map_err(Error::at(path))?,
        };
        // serde's own message could quote a secret.
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            Error::Config(format!("{} is malformed at line {}", path.display(), error.line()))
        })
    }
}

/// Where the secrets of this name are kept. The name is random, since a drive may be mounted anywhere.
fn path_elsewhere(name: &str) -> Result<PathBuf, Error> {
    if !name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(Error::Config(format!("`kept_as` in {STATE_DIR}/{SECRETS_FILE} is malformed")));
    }
    let dir = private::config_dir().map_err(|error| Error::Config(error.to_string()))?;
    Ok(dir.join(format!("secrets-{name}.json")))
}

#[derive(Serialize, Deserialize)]
struct StoredJwt {
    algorithm: String,
    key: String,
    kid: String,
    subject: String,
    minutes: u32,
}

impl Credentials {
    /// Reads those of the vault at `root`. There may be none, if they always come from elsewhere.
    pub fn load(root: &Path) -> Result<Self, Error> {
        let mut stored = Stored::read(&root.join(STATE_DIR).join(SECRETS_FILE))?;
        if let Some(name) = &stored.kept_as {
            let path = path_elsewhere(name)?;
            if !path.exists() {
                tracing::warn!(
                    "this vault's secrets were saved on another machine, or under another HOME or XDG_CONFIG_HOME: {} is missing",
                    path.display()
                );
            }
            stored = Stored::read(&path)?;
        }
        let Stored { user, password, turn_password, passphrase, id_key, headers, jwt, .. } = stored;
        Ok(Self {
            user,
            password: password.map(SecretString::from),
            turn_password: turn_password.map(SecretString::from),
            passphrase: passphrase.map(SecretString::from),
            id_key: id_key.as_deref().map(IdKey::from_hex).transpose()?,
            headers,
            jwt: jwt.map(|StoredJwt { algorithm, key, kid, subject, minutes }| Jwt {
                algorithm,
                key: key.into(),
                kid,
                subject,
                minutes,
            }),
        })
    }

    /// Writes them.
    pub fn save(&self, root: &Path) -> Result<(), Error> {
        let expose = |secret: SecretString| secret.expose_secret().to_owned();
        let Self { user, password, turn_password, passphrase, id_key, headers, jwt } = self.clone();
        let stored = Stored {
            kept_as: None,
            user,
            password: password.map(expose),
            turn_password: turn_password.map(expose),
            passphrase: passphrase.map(expose),
            id_key: id_key.map(|key| key.to_hex()),
            headers,
            jwt: jwt.map(|Jwt { algorithm, key, kid, subject, minutes }| StoredJwt {
                algorithm,
                key: expose(key),
                kid,
                subject,
                minutes,
            }),
        };
        let write = |path: &Path, json: serde_json::Value| {
            platform::write_private(path, format!("{json:#}\n").as_bytes()).map_err(Error::at(path))
        };
        let state = root.join(STATE_DIR);
        let path = state.join(SECRETS_FILE);
        if private::is_possible_in(&state) {
            return write(&path, json!(stored));
        }
        let stamp = format!("{:032x}", System.random()?);
        let name = Stored::read(&path).ok().and_then(|old| old.kept_as).unwrap_or_else(|| stamp.clone());
        let elsewhere = path_elsewhere(&name)?;
        elsewhere.parent().map_or(Ok(()), private::create_dir).map_err(Error::at(&elsewhere))?;
        write(&elsewhere, json!(stored))?;
        // The stamp changes this file too, which is the one that a daemon watches.
        write(&path, json!({ "kept_as": name, "stamp": stamp }))
    }

    /// These, with `fallback`'s for whatever is missing.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            user: self.user.or(fallback.user),
            password: self.password.or(fallback.password),
            turn_password: self.turn_password.or(fallback.turn_password),
            passphrase: self.passphrase.or(fallback.passphrase),
            id_key: self.id_key.or(fallback.id_key),
            headers: [fallback.headers, self.headers].concat(),
            jwt: self.jwt.or(fallback.jwt),
        }
    }

    /// Takes an id key as a user types it: a recovery code, or the text that it was derived from.
    pub fn set_id_key(&mut self, input: &str) -> Result<(), Error> {
        self.id_key = Some(IdKey::from_input(input)?);
        Ok(())
    }

    /// Puts this passphrase and id key in the place of the stored ones, unless the user keeps no secrets on the disk.
    pub(crate) fn replace_stored_keys(
        root: &Path,
        Secrets { passphrase, id_key }: Secrets,
    ) -> Result<(), Error> {
        let path = root.join(STATE_DIR).join(SECRETS_FILE);
        if !path.try_exists().map_err(Error::at(&path))? {
            return Ok(());
        }
        Self { passphrase, id_key, ..Self::load(root)? }.save(root)
    }

    /// These, with the address of the database that they open.
    pub(crate) fn for_remote(self, config: &Config) -> RemoteSettings {
        let (url, database, secrets) = (config.url.clone(), config.database.clone(), self.secrets());
        let Self { user, password, turn_password, headers: custom_headers, jwt, .. } = self;
        let bucket = config.bucket.clone();
        RemoteSettings {
            url,
            database,
            bucket,
            room: config.room.clone(),
            turn_password,
            user,
            password,
            custom_headers,
            jwt,
            secrets,
            values: Fields::new(),
        }
    }

    pub(crate) fn secrets(&self) -> Secrets {
        Secrets { passphrase: self.passphrase.clone(), id_key: self.id_key.clone() }
    }
}

impl From<RemoteSettings> for Credentials {
    fn from(
        RemoteSettings { user, password, turn_password, custom_headers, jwt, secrets, .. }: RemoteSettings,
    ) -> Self {
        Self {
            user,
            password,
            turn_password,
            passphrase: secrets.passphrase,
            id_key: secrets.id_key,
            headers: custom_headers,
            jwt,
        }
    }
}
