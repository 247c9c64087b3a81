//! Inviting another device.

use crate::rounds::Rounds;
use codec::settings::RemoteSettings;
use datastructure::Fields;
use replicator::Access;
use replicator::Peer;
use serde::{Deserialize, Serialize};

use crate::config::ACCEPT_UNENCRYPTED;
use crate::{Config, Credentials, Error, Observer};

/// The official settings that another device needs to match this database. They hold no secret.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SharedSettingsRequest;

pub(crate) struct Sharing<'a> {
    pub peer: &'a Peer,
    pub rounds: &'a Rounds,
}

impl Sharing<'_> {
    pub async fn shared_settings(&self, _: SharedSettingsRequest, _: &Observer) -> Result<Fields, Error> {
        let _lock = self.rounds.lock().await;
        let session = self.peer.connect(Access::Read, self.rounds.now_ms()).await?;
        let format = session.codec.format();
        let mut settings = format.to_tweaks();
        // The server may choose the values of these keys, but must not add others to a user's settings.
        for (key, value) in &mut settings {
            if let Some(published) = session.control.preferred().and_then(|preferred| preferred.get(key)) {
                value.clone_from(published);
            }
        }
        settings.insert("pathNormalizationVersion".to_owned(), u8::from(format.nfc).into());
        settings.insert(ACCEPT_UNENCRYPTED.to_owned(), self.peer.options().accepts_unencrypted.into());
        Ok(settings)
    }
}

/// Everything that goes into a Setup URI. `values` is the answer to a [`SharedSettingsRequest`].
pub fn shareable(config: &Config, credentials: Credentials, values: Fields) -> RemoteSettings {
    let secrets = credentials.secrets();
    let Credentials { user, password, headers, jwt, .. } = credentials;
    RemoteSettings {
        url: config.url.clone(),
        database: config.database.clone(),
        user,
        password,
        custom_headers: headers,
        jwt,
        secrets,
        values,
    }
}
