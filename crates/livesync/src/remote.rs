//! From settings to a remote. No other module knows which kinds there are.

use std::sync::Arc;
use std::time::Duration;

use couchdb::{Authentication, Database, Options, Proxy};
use replicator::{Couch, Remote};

use crate::{Auth, Config, Credentials, Error};

/// Nothing is sent yet.
pub(crate) fn open(config: &Config, credentials: &Credentials) -> Result<Arc<dyn Remote>, Error> {
    let Credentials { user, password, jwt, headers, .. } = credentials.clone();
    let authentication = match (jwt, user, password, config.auth) {
        (Some(jwt), ..) => Authentication::Jwt(jwt),
        (_, Some(user), Some(password), Auth::Basic) => Authentication::Basic { user, password },
        (_, Some(user), Some(password), Auth::Cookie) => Authentication::Cookie { user, password },
        (_, None, None, _) => Authentication::Anonymous,
        _ => return Err(Error::NeedsAccount),
    };
    let options = Options {
        authentication,
        headers,
        ca_file: Some(config.ca_file.clone()).filter(|path| !path.as_os_str().is_empty()),
        proxy: Proxy::FromEnvironment,
        timeout: Duration::from_secs(config.timeout.clamp(1, 86_400)),
    };
    let database = Database::new(&config.url, &config.database, options);
    Ok(Arc::new(Couch(Arc::new(database.map_err(|error| Error::Options(error.into()))?))))
}
