//! From settings to a remote.

use std::sync::Arc;
use std::time::Duration;

use codec::settings::{BucketSettings, RoomSettings};
use couchdb::{Database, Options, Proxy};
use datastructure::DocId;
use futures_util::future::join_all;
use replicator::{Couch, ObjectStorage, Remote};
use s3::{S3, SetupError};

use crate::{Auth, Config, Credentials, Error};

/// Each costs a request.
const SHORTER_PREFIXES: usize = 64;

/// Nothing is sent yet.
pub(crate) fn open(config: &Config, credentials: &Credentials) -> Result<Arc<dyn Remote>, Error> {
    if let Some(room) = &config.room {
        return open_room(config, room, credentials);
    }
    let options = Options {
        uses_cookie: config.auth == Auth::Cookie,
        ca_file: Some(config.ca_file.clone()).filter(|path| !path.as_os_str().is_empty()),
        proxy: Proxy::FromEnvironment,
        timeout: timeout(config),
    };
    let settings = credentials.clone().for_remote(config);
    if config.bucket.is_some() {
        let bucket = S3::new(settings, &options).map_err(|error| match error {
            SetupError::NoKeys => Error::Usage(format!(
                "{error}; put them in the address, or set LIVESYNC_USER and LIVESYNC_PASSWORD to them"
            )),
            error => Error::Options(error.into()),
        })?;
        let address = bucket.address().to_owned();
        return Ok(Arc::new(ObjectStorage::new(Arc::new(bucket), address, credentials.secrets())));
    }
    if credentials.jwt.is_none() && credentials.user.is_some() != credentials.password.is_some() {
        return Err(Error::NeedsAccount);
    }
    let database = Database::new(settings, options);
    Ok(Arc::new(Couch(Arc::new(database.map_err(|error| Error::Options(error.into()))?))))
}

#[cfg(feature = "p2p")]
fn open_room(
    config: &Config,
    room: &RoomSettings,
    credentials: &Credentials,
) -> Result<Arc<dyn Remote>, Error> {
    let options = replicator::peers::PeersOptions {
        address: format!("peers in the room \"{}\"", config.database),
        name: config.device_name.clone(),
        accepted: room.accept_peers.clone(),
        timeout: timeout(config),
        clock: Arc::new(crate::now_ms),
    };
    let room = crate::room::WebRtcRoom::new(config, room, credentials)?;
    Ok(Arc::new(replicator::Peers::new(Box::new(room), options)))
}

#[cfg(not(feature = "p2p"))]
fn open_room(_: &Config, _: &RoomSettings, _: &Credentials) -> Result<Arc<dyn Remote>, Error> {
    Err(Error::Config(
        "this livesync was built without the feature `p2p`, and cannot sync with peers".to_owned(),
    ))
}

/// Leaves the room, if the remote has one.
pub(crate) async fn leave(remote: &dyn Remote) {
    if let Some(peers) = remote.peers() {
        peers.leave().await;
    }
}

fn timeout(config: &Config) -> Duration {
    Duration::from_secs(config.timeout.clamp(1, 86_400))
}

/// Refuses a prefix for a new vault that a server may list wrongly, or that lies within another vault's.
pub(crate) async fn ensure_own_prefix(config: &Config, credentials: &Credentials) -> Result<(), Error> {
    let Some(place) = &config.bucket else { return Ok(()) };
    if place.prefix.starts_with('/') || place.prefix.contains("//") {
        return Err(Error::Usage(
            "a new prefix must not begin with a slash, or have two in a row".to_owned(),
        ));
    }
    let holds_a_vault = async |prefix: &str| {
        let bucket = Some(BucketSettings { prefix: prefix.to_owned(), ..place.clone() });
        let remote = open(&Config { bucket, ..config.clone() }, credentials).ok()?;
        // Keys that may not read there cannot tell.
        remote.server().ok()?.get(DocId::MILESTONE).await.ok()?.map(|_| prefix.to_owned())
    };
    let shorter = place.prefix.char_indices().take(SHORTER_PREFIXES).map(|(end, _)| &place.prefix[..end]);
    match join_all(shorter.map(&holds_a_vault)).await.into_iter().flatten().next() {
        Some(outer) => Err(Error::Precondition(format!(
            "the vault with the prefix `{outer}` would take this one's objects for its own; \
             choose a prefix that does not begin with that, or another bucket"
        ))),
        None => Ok(()),
    }
}
