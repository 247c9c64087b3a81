//! From settings to a remote.

use std::sync::Arc;
use std::time::Duration;

use couchdb::{Database, Options, Proxy};
use replicator::{Couch, ObjectStorage, Remote};
use s3::{S3, SetupError};

use crate::{Auth, Config, Credentials, Error};

/// Nothing is sent yet.
pub(crate) fn open(config: &Config, credentials: &Credentials) -> Result<Arc<dyn Remote>, Error> {
    let options = Options {
        uses_cookie: config.auth == Auth::Cookie,
        ca_file: Some(config.ca_file.clone()).filter(|path| !path.as_os_str().is_empty()),
        proxy: Proxy::FromEnvironment,
        timeout: Duration::from_secs(config.timeout.clamp(1, 86_400)),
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
