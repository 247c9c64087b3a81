//! From settings to a remote. No other module knows which kinds there are.

use std::sync::Arc;
use std::time::Duration;

use couchdb::{Database, Options, Proxy};
use replicator::{Couch, Remote};

use crate::{Auth, Config, Credentials, Error};

/// Nothing is sent yet.
pub(crate) fn open(config: &Config, credentials: &Credentials) -> Result<Arc<dyn Remote>, Error> {
    if credentials.jwt.is_none() && credentials.user.is_some() != credentials.password.is_some() {
        return Err(Error::NeedsAccount);
    }
    let options = Options {
        uses_cookie: config.auth == Auth::Cookie,
        ca_file: Some(config.ca_file.clone()).filter(|path| !path.as_os_str().is_empty()),
        proxy: Proxy::FromEnvironment,
        timeout: Duration::from_secs(config.timeout.clamp(1, 86_400)),
    };
    let database = Database::new(credentials.clone().for_remote(config), options);
    Ok(Arc::new(Couch(Arc::new(database.map_err(|error| Error::Options(error.into()))?))))
}
