//! Turning a folder into a vault: `init` and `clone`.

use std::fs;
use std::path::{Path, PathBuf};

use codec::settings::RemoteSettings;
use codec::{Codec, Format};
use datastructure::Fields;
use reconciler::{Report, Scope};
use replicator::ports::Replica;
use replicator::{Device, LockChange, Refusal, RemoteError, Retrying, Survey, establish, examine};
use setup_orchestrator::Choices;
use vault_fs::{STATE_DIR, platform};

use crate::backup::restore_to_database;
use crate::client::device;
use crate::config::ACCEPT_UNENCRYPTED;
use crate::rebuild::attempt::ensure_whole;
use crate::{BackedUp, Client, Config, Credentials, Error, ErrorKind, Observer, SyncRequest, now_ms};

/// A database's address and secrets, and how a folder is to use it.
#[derive(Clone)]
pub struct Invitation {
    /// What opens the database.
    pub credentials: Credentials,
    /// Settings as for [`Config::set`], which outrank the plug-in's and the database's.
    pub settings: Vec<(String, Vec<String>)>,
    url: String,
    database: String,
    /// The plug-in's settings, if the invitation came with any.
    official: Fields,
    format: Format,
}

impl Invitation {
    /// `fallback` supplies the secrets that `remote` lacks.
    pub fn new(mut remote: RemoteSettings, fallback: Credentials) -> Result<Self, Error> {
        let (url, database, official) =
            (remote.url.clone(), remote.database.clone(), std::mem::take(&mut remote.values));
        let format = Format::from_tweaks(&official).map_err(Refusal::from)?;
        Ok(Self {
            credentials: Credentials::from(remote).or(fallback),
            settings: Vec::new(),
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
        if config.pull_only {
            return Err(Error::PullOnly);
        }
        if let Some(client) = self.already_joined(dir, &config, &credentials)? {
            return client.sync(SyncRequest::default(), observer).await.map(|report| (client, report));
        }
        let remote = Retrying(credentials.database(&config)?);
        let exists = match Survey::read(&remote).await {
            Err(RemoteError::NoDatabase) => false,
            Ok(survey) if !survey.is_free_for(&config.node_id) => return Err(Refusal::NotEmpty.into()),
            survey => survey.map(|_| true).map_err(|error| anonymous(error.into(), &credentials))?,
        };
        if !Codec::new(format.clone(), credentials.secrets(), None)?.can_derive_ids() {
            return Err(Refusal::MissingIdKey.into());
        }
        fs::create_dir_all(dir).map_err(Error::at(dir))?;
        if !exists {
            replicator::retry(|| remote.0.create())
                .await
                .map_err(|error| anonymous(error.into(), &credentials))?;
        }
        let passphrase = credentials.passphrase.clone().filter(|_| format.encrypt);
        let client = open_new(dir, &config, &Credentials { passphrase, ..credentials })?;
        let (device, secrets) = (device(&config, &client.root), client.credentials.secrets());
        client
            .peer
            .join(&establish(&remote, &device, &format, secrets, LockChange::Unlock, now_ms()).await?)?;

        let round = client.begin(client.round_options(observer)?).await?;
        let report = round.run(Scope::Everything).await?;
        client.announce_progress(&round).await?;
        client.finish_first_round(&round, report).await.map(|report| (client, report))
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
        let remote = Retrying(credentials.database(&config)?);
        let examined = examine(&remote, credentials.secrets(), &self.format).await;
        let examined = examined.map_err(|error| anonymous(error.into(), &credentials))?;
        ensure_whole(&examined.survey)?;
        let (config, _) = self.resume(dir, examined.survey.preferred())?;
        if !config.pull_only && !examined.codec.can_derive_ids() {
            return Err(Refusal::MissingIdKey.into());
        }
        credentials.id_key = examined.secrets.id_key.clone();

        let client = match self.already_joined(dir, &config, &credentials)? {
            Some(client) if choices.is_none() && client.is_member_of(&examined.membership.identity)? => {
                return client.sync(SyncRequest::default(), observer).await.map(|report| (client, report));
            }
            Some(client) => client,
            None => open_new(dir, &config, &credentials)?,
        };
        client.fetch_examined(examined, choices, observer).await.map(|report| (client, report))
    }

    /// Makes a new database from a backup. Repeating it finishes an interrupted call.
    pub async fn restore_backup(&self, backup: &Path, observer: &Observer) -> Result<BackedUp, Error> {
        let database = self.credentials.database(&self.new_config(None)?)?;
        let restored = restore_to_database(backup, database, observer).await;
        restored.map_err(|error| anonymous(error, &self.credentials))
    }

    /// The settings and secrets to use, which an earlier attempt in `dir` may have begun.
    fn resume(&self, dir: &Path, published: Option<&Fields>) -> Result<(Config, Credentials), Error> {
        match Config::load_with(dir, &self.settings) {
            Ok(config) if (&config.url, &config.database) == (&self.url, &self.database) => {
                let stored = Credentials::load(dir)?;
                let headers =
                    if self.credentials.headers.is_empty() { stored.headers.clone() } else { Vec::new() };
                Ok((config, self.credentials.clone().or(Credentials { headers, ..stored })))
            }
            Ok(other) => Err(Error::OtherRemote(format!("{}/{}", other.url, other.database))),
            Err(Error::NoVault(_)) => Ok((self.new_config(published)?, self.credentials.clone())),
            Err(error) => Err(error),
        }
    }

    /// The user's settings over the plug-in's, over those that the database publishes.
    fn new_config(&self, published: Option<&Fields>) -> Result<Config, Error> {
        let (url, database, node_id) = (self.url.clone(), self.database.clone(), Device::new_node_id()?);
        let mut config = Config { url, database, node_id, ..Config::default() };
        published.into_iter().chain([&self.official]).for_each(|official| config.adopt(official));
        // It guards against the server, so what the database publishes has no say in it.
        config.accept_unencrypted = self.official.get(ACCEPT_UNENCRYPTED) == Some(&true.into());
        self.settings.iter().try_for_each(|(key, words)| config.set(key, words))?;
        Ok(config)
    }

    /// The client of a folder whose setup has finished, with this invitation's settings saved.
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
        let has_joined = client.state.membership()?.is_some() && client.setup().unfinished()?.is_none();
        Ok(has_joined.then_some(client))
    }
}

impl Client {
    fn is_member_of(&self, identity: &replicator::Identity) -> Result<bool, Error> {
        Ok(self.state.membership()?.is_some_and(|known| known.identity.continues_as(identity)))
    }
}

/// The settings go last, since they are what makes the folder a vault.
fn open_new(dir: &Path, config: &Config, credentials: &Credentials) -> Result<Client, Error> {
    let state = dir.join(STATE_DIR);
    fs::create_dir_all(&state).and_then(|()| platform::make_private(&state)).map_err(Error::at(&state))?;
    let gitignore = state.join(".gitignore");
    fs::write(&gitignore, "*\n").map_err(Error::at(&gitignore))?;
    credentials.save(dir)?;
    config.save(dir)?;
    Client::open(&canonical(dir)?, Credentials::default())
}

fn canonical(dir: &Path) -> Result<PathBuf, Error> {
    dir.canonicalize().map_err(Error::at(dir))
}

/// A refusal of nobody in particular means that an account is wanted.
fn anonymous(error: Error, credentials: &Credentials) -> Error {
    let is_anonymous = credentials.user.is_none() && credentials.jwt.is_none();
    if is_anonymous && error.kind() == ErrorKind::Denied { Error::NeedsAccount } else { error }
}
