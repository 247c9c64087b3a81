//! Reaching a vault, whether or not a daemon has it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use local_store::StoreError;

use super::daemon::socket;
use super::{Call, Client};
use crate::{Credentials, Error, Observer};

/// Another command usually has the vault only for a moment.
const TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(25);

/// A vault that serves requests.
pub enum Handle {
    /// In this process.
    Local(Box<Client>),
    /// Through the daemon that runs in this folder.
    Daemon(PathBuf),
}

impl Handle {
    /// Opens the vault or finds its daemon, waiting a while for any other command to finish. A daemon keeps the
    /// secrets that it was started with.
    pub async fn open(root: &Path, overrides: Credentials) -> Result<Self, Error> {
        let began = tokio::time::Instant::now();
        loop {
            match Client::open(root, overrides.clone()) {
                Err(Error::Store(StoreError::InUse)) if socket::connect(root).await.is_ok() => {
                    return Ok(Self::Daemon(root.to_owned()));
                }
                Err(Error::Store(StoreError::InUse)) if began.elapsed() < TIMEOUT => {
                    tokio::time::sleep(RETRY).await
                }
                client => return Ok(Self::Local(Box::new(client?))),
            }
        }
    }

    /// See [`Client::leave`]. A daemon stays.
    pub async fn leave(&self) {
        if let Self::Local(client) = self {
            client.leave().await;
        }
    }

    /// Serves one request.
    pub async fn call<C: Call>(&self, call: C, observer: &Observer) -> Result<C::Output, Error> {
        match self {
            Self::Local(client) => client.call(call, observer).await,
            Self::Daemon(root) => serde_json::from_value(socket::ask(root, &call.into(), observer).await?)
                .map_err(|_| socket::other_release()),
        }
    }
}
