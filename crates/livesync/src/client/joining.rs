//! What is done before a vault is open: `init`, `clone`, restoring a database, and storing a new passphrase.

use std::fs;
use std::path::{Path, PathBuf};

use codec::settings::{BucketSettings, RemoteSettings, RoomSettings};
use codec::{Codec, Format, Secrets};
use datastructure::Fields;
use reconciler::{Report, Scope};
use replicator::ports::{DatabaseInfo, Replica};
use replicator::{ControlDocs, Device, LockChange, Peers, Refusal, RemoteError, establish, verify};
use secrecy::SecretString;
use setup_orchestrator::Choices;
use vault_fs::{STATE_DIR, private};

use super::Client;
use crate::attempt::ensure_whole;
use crate::config::ACCEPT_UNENCRYPTED;
use crate::operations::backup::to_database::restore_to_database;
use crate::{BackedUp, Config, Credentials, Error, ErrorKind, Observer, SyncRequest, remote};

/// A database's address and secrets, and how a folder is to use it.
#[derive(Clone)]
pub struct ConnectionSettings {
    /// What opens the database.
    pub credentials: Credentials,
    /// Settings as for [`Config::set`], which outrank the plug-in's and the database's.
    pub overrides: Vec<(String, Vec<String>)>,
    url: String,
    database: String,
    bucket: Option<BucketSettings>,
    room: Option<RoomSettings>,
    /// The plug-in's settings, if these came from there.
    official: Fields,
    format: Format,
}

impl ConnectionSettings {
    /// `fallback` supplies the secrets that `remote` lacks.
    pub fn new(mut remote: RemoteSettings, fallback: Credentials) -> Result<Self, Error> {
        let (url, database, official) =
            (remote.url.clone(), remote.database.clone(), std::mem::take(&mut remote.values));
        let format = Format::from_tweaks(&official).map_err(Refusal::from)?;
        Ok(Self {
            bucket: remote.bucket.clone(),
            room: remote.room.clone(),
            credentials: Credentials::from(remote).or(fallback),
            overrides: Vec::new(),
            url,
            database,
            official,
            format,
        })
    }

    /// The database's name.
    pub fn database(&self) -> &str {
        &self.database
    }

    /// Whether the remote is other devices, in a room of that name.
    pub fn is_room(&self) -> bool {
        self.room.is_some()
    }

    /// Creates the database, or takes an empty one, and uploads the folder. Repeating it finishes an interrupted call.
    ///
    /// With `encrypt` the database is encrypted and obfuscated, unless the plug-in's settings ask for encryption in
    /// their own way.
    pub async fn init(
        &self,
        dir: &Path,
        encrypt: bool,
        observer: &Observer,
    ) -> Result<(Client, Report), Error> {
        let (config, credentials) = self.resume(dir, None)?;
        let format = match (encrypt, self.format.encrypt) {
            (true, true) => self.format.clone(),
            _ => Format {
                encrypt,
                obfuscate: encrypt,
                independent_ids: false,
                encrypt_internal_metadata: false,
                ..self.format.clone()
            },
        };
        if config.pull_only || config.mirror {
            return Err(Error::PullOnly);
        }
        if let Some(client) = self.already_joined(dir, &config, &credentials)? {
            return client.call(SyncRequest::default(), observer).await.map(|report| (client, report));
        }
        let remote = remote::open(&config, &credentials)?;
        remote::ensure_own_prefix(&config, &credentials).await?;
        let must_create = remote.central().is_some()
            && !exists_empty(&*remote, &config.node_id)
                .await
                .map_err(|error| anonymous(error, &credentials))?;
        if !Codec::new(format.clone(), credentials.secrets(), None)?.can_derive_ids() {
            return Err(Refusal::MissingIdKey.into());
        }
        fs::create_dir_all(dir).map_err(Error::at(dir))?;
        if must_create {
            remote.server()?.create().await.map_err(|error| anonymous(error.into(), &credentials))?;
        }
        let passphrase = credentials.passphrase.clone().filter(|_| format.encrypt);
        let client = open_new(dir, &config, &Credentials { passphrase, ..credentials })?;
        client.initialise(&format, observer).await.map(|report| (client, report))
    }

    /// Joins an existing database. Repeating it resumes an interrupted call, with the same choices unless others
    /// are given. Nothing is written anywhere until the secrets have been proved.
    pub async fn clone_into(
        &self,
        dir: &Path,
        choices: Option<Choices>,
        observer: &Observer,
    ) -> Result<(Client, Report), Error> {
        let (config, mut credentials) = self.resume(dir, None)?;
        let remote = remote::open(&config, &credentials)?;
        let verified = verify(&*remote, credentials.secrets(), &self.format).await;
        remote::leave(&*remote).await;
        let verified = verified.map_err(|error| anonymous(error.into(), &credentials))?;
        ensure_whole(&verified.control)?;
        let (config, _) = self.resume(dir, verified.control.preferred())?;
        if (config.mirror || !config.pull_only) && !verified.codec.can_derive_ids() {
            return Err(Refusal::MissingIdKey.into());
        }
        credentials.id_key = verified.secrets.id_key.clone();

        let client = match self.already_joined(dir, &config, &credentials)? {
            Some(client) if choices.is_none() && client.is_member_of(&verified.membership.identity)? => {
                return client.call(SyncRequest::default(), observer).await.map(|report| (client, report));
            }
            Some(client) => client,
            None => open_new(dir, &config, &credentials)?,
        };
        client.fetcher(observer).join(&verified, choices).await.map(|report| (client, report))
    }

    /// Makes a new database from a backup. Repeating it finishes an interrupted call.
    pub async fn restore_backup(&self, backup: &Path, observer: &Observer) -> Result<BackedUp, Error> {
        let config = self.new_config(None)?;
        let remote = remote::open(&config, &self.credentials)?;
        remote::ensure_own_prefix(&config, &self.credentials).await?;
        let restored = restore_to_database(backup, remote, self.credentials.secrets(), observer).await;
        restored.map_err(|error| anonymous(error, &self.credentials))
    }

    /// The settings and secrets to use, which an earlier attempt in `dir` may have begun.
    fn resume(&self, dir: &Path, published: Option<&Fields>) -> Result<(Config, Credentials), Error> {
        let place = (&self.database[..], self.bucket.as_ref().map(|bucket| &bucket.prefix[..]));
        match Config::load_with(dir, &self.overrides) {
            Ok(config) if config.url == self.url && config.place() == place => {
                let stored = Credentials::load(dir)?;
                let headers =
                    if self.credentials.headers.is_empty() { stored.headers.clone() } else { Vec::new() };
                Ok((config, self.credentials.clone().or(Credentials { headers, ..stored })))
            }
            Ok(other) if other.room.is_some() => {
                Err(Error::OtherRemote(format!("the room \"{}\"", other.database)))
            }
            Ok(other) => {
                let prefix = other.place().1.map(|prefix| format!("/{prefix}")).unwrap_or_default();
                Err(Error::OtherRemote(format!("{}/{}{prefix}", other.url, other.database)))
            }
            Err(Error::NoVault(_)) => Ok((self.new_config(published)?, self.credentials.clone())),
            Err(error) => Err(error),
        }
    }

    /// The user's settings over the plug-in's, over those that the database publishes.
    fn new_config(&self, published: Option<&Fields>) -> Result<Config, Error> {
        let (url, database, node_id) = (self.url.clone(), self.database.clone(), Device::new_node_id()?);
        let (bucket, room) = (self.bucket.clone(), self.room.clone());
        let mut config = Config { url, database, node_id, bucket, room, ..Config::default() };
        // The user can mend their own settings, but not what another device has published.
        if let Some(published) = published {
            config.adopt(published);
        }
        if let Some(key) = config.adopt(&self.official).first() {
            return Err(Error::Config(format!(
                "the plug-in's setting `{key}` has a value of the wrong kind"
            )));
        }
        // It guards against the server, so what the database publishes has no say in it.
        config.accept_unencrypted = self.official.get(ACCEPT_UNENCRYPTED) == Some(&true.into());
        self.overrides.iter().try_for_each(|(key, words)| config.set(key, words))?;
        config.check_patterns()?;
        config.check_relays()?;
        Ok(config)
    }

    /// The client of a folder whose setup has finished, with these settings saved.
    fn already_joined(
        &self,
        dir: &Path,
        config: &Config,
        credentials: &Credentials,
    ) -> Result<Option<Client>, Error> {
        if matches!(Config::load(dir), Err(Error::NoVault(_))) {
            return Ok(None);
        }
        config.save(dir)?;
        let client =
            Client::open(&canonical(dir)?, Credentials { headers: Vec::new(), ..credentials.clone() })?;
        let has_joined =
            client.state.membership()?.is_some() && client.guards.setup().unfinished()?.is_none();
        Ok(has_joined.then_some(client))
    }
}

impl Client {
    /// Makes the empty database a LiveSync database in this format, and uploads the folder.
    pub async fn initialise(&self, format: &Format, observer: &Observer) -> Result<Report, Error> {
        let (Self { peer, rounds, .. }, _lock) = (self, self.rounds.lock().await);
        let (device, secrets) = (peer.device(), peer.options().secrets);
        peer.join(&match peer.remote().central() {
            Some(server) => {
                establish(server, &device, format, secrets, LockChange::Unlock, rounds.now_ms())
                    .await?
                    .membership
            }
            None => Peers::found(format, &secrets)?,
        })?;
        let round = rounds.begin(observer).await?;
        let report = round.run(Scope::Everything).await?;
        rounds.announce_progress(&round).await?;
        rounds.finish_first_round(&round, report).await
    }

    fn is_member_of(&self, identity: &replicator::Identity) -> Result<bool, Error> {
        Ok(self.state.membership()?.is_some_and(|known| known.identity.continues_as(identity)))
    }
}

impl Credentials {
    /// Stores `passphrase` for the vault at `root`, once it has opened the database. These credentials outrank the
    /// stored ones in reaching the server.
    pub async fn store_passphrase(self, root: &Path, passphrase: SecretString) -> Result<(), Error> {
        let stored = Self::load(root)?;
        let offered = Self { passphrase: Some(passphrase), ..self }.or(stored.clone());
        let (remote, any) = (remote::open(&Config::load(root)?, &offered)?, Format::default());
        let mut id_key = stored.id_key.clone();
        let verified = match verify(&*remote, offered.secrets(), &any).await {
            // After a `rekey`, the id key comes from the new passphrase.
            Err(replicator::Error::Refused(Refusal::WrongIds)) if offered.id_key.is_some() => {
                let verified = verify(&*remote, Secrets { id_key: None, ..offered.secrets() }, &any).await?;
                id_key = verified.secrets.id_key.clone().or(id_key);
                verified
            }
            verified => {
                let verified = verified?;
                id_key = verified.secrets.id_key.clone().filter(|_| offered.id_key.is_none()).or(id_key);
                verified
            }
        };
        remote::leave(&*remote).await;
        let Format { encrypt, obfuscate, .. } = verified.membership.format;
        if !encrypt && !obfuscate {
            return Err(Error::NotEncrypted);
        }
        Self { passphrase: offered.passphrase, id_key, ..stored }.save(root)
    }
}

/// Whether the database exists. One that holds anything but this node's own beginnings is refused.
async fn exists_empty(remote: &dyn replicator::Remote, node: &str) -> Result<bool, Error> {
    match remote.control_docs().await {
        Err(RemoteError::NoDatabase) => Ok(false),
        Ok(control) if !control.is_free_for(node) => Err(Refusal::NotEmpty.into()),
        Ok(ControlDocs { milestone: None, info: DatabaseInfo { stray: Some(name), .. }, .. }) => {
            Err(Error::Precondition(format!(
                "the bucket has other objects under this prefix, such as {name}, and the plug-in would stop at them; \
                 give the vault a prefix of its own that ends in a slash"
            )))
        }
        control => Ok(control.map(|_| true)?),
    }
}

/// The settings go last, since they are what makes the folder a vault.
fn open_new(dir: &Path, config: &Config, credentials: &Credentials) -> Result<Client, Error> {
    let state = dir.join(STATE_DIR);
    private::create_dir(&state).map_err(Error::at(&state))?;
    let gitignore = state.join(".gitignore");
    fs::write(&gitignore, "*\n").map_err(Error::at(&gitignore))?;
    credentials.save(dir)?;
    config.save(dir)?;
    Client::open(&canonical(dir)?, Credentials::default())
}

fn canonical(dir: &Path) -> Result<PathBuf, Error> {
    dir.canonicalize().map_err(Error::at(dir))
}

/// If the server refuses a request that named no account, the user has to give one.
fn anonymous(error: Error, credentials: &Credentials) -> Error {
    let is_anonymous = credentials.user.is_none() && credentials.jwt.is_none();
    if is_anonymous && error.kind() == ErrorKind::Denied { Error::NeedsAccount } else { error }
}
