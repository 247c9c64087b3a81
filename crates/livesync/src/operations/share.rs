//! Inviting another device.

use codec::settings::RemoteSettings;
use codec::{Cipher, Format};
use datastructure::Fields;
use replicator::{Access, Peer};
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::config::ACCEPT_UNENCRYPTED;
use crate::rounds::Rounds;
use crate::{Config, Credentials, Error, remote};

/// The plug-in syncs only on request unless these are on. Its own generator of Setup URIs turns on the same ones.
const AUTOMATIC_SYNC: [&str; 5] =
    ["syncOnStart", "periodicReplication", "syncOnFileOpen", "syncAfterMerge", "batchSave"];
/// The current rules of the plug-in's Doctor, whose advice would set one device apart from the database.
const DOCTOR_RULES: &str = "1.0.33";

/// The official settings that another device needs to match this database. They hold no secret.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SharedSettingsRequest;

pub(crate) struct Sharing<'a> {
    pub peer: &'a Peer,
    pub rounds: &'a Rounds,
}

impl Sharing<'_> {
    pub async fn shared_settings(&self, _: SharedSettingsRequest) -> Result<Fields, Error> {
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

impl Credentials {
    /// Fails unless the server lets this account read the database.
    pub async fn try_account(&self, config: &Config) -> Result<(), Error> {
        Ok(remote::open(config, self)?.control_docs().await.map(drop)?)
    }
}

/// Everything that goes into a Setup URI. `values` is the answer to a [`SharedSettingsRequest`].
pub fn shareable(config: &Config, credentials: Credentials, mut values: Fields) -> RemoteSettings {
    values.extend(AUTOMATIC_SYNC.map(|key| (key.to_owned(), true.into())));
    values.insert("doctorProcessedVersion".to_owned(), DOCTOR_RULES.into());
    RemoteSettings { values, ..credentials.for_remote(config) }
}

/// Whether the plug-in's Doctor would propose to encrypt the names of hidden files, which every device must agree on.
/// Recent plug-ins run it after an import, whatever the Setup URI says.
pub fn doctor_objects(settings: &RemoteSettings) -> bool {
    settings.bucket.is_none()
        && settings.room.is_none()
        && Format::from_tweaks(&settings.values).is_ok_and(|format| {
            format.encrypt
                && format.obfuscate
                && format.cipher == Cipher::V2
                && !format.encrypt_internal_metadata
        })
}

/// Why an address that works here may not work on another device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressFlaw {
    /// It names whichever machine uses it.
    #[error("works only on this machine")]
    Loopback,
    /// It has a capital letter or a space.
    #[error("has a capital letter or a space, which the plug-in refuses")]
    Spelling,
    /// It is plain HTTP.
    #[error("is not https, which Obsidian on a phone requires")]
    PlainHttp,
    /// It is a relay without TLS.
    #[error("is not wss, which Obsidian on a phone may require")]
    PlainWebSocket,
}

/// What another device connects to first: the server, or a room's first relay.
pub fn shared_address(settings: &RemoteSettings) -> &str {
    settings.room.as_ref().and_then(|room| room.relays.first()).unwrap_or(&settings.url)
}

/// What would keep the plug-in on another device from connecting with these settings.
pub fn address_flaws(settings: &RemoteSettings) -> Vec<AddressFlaw> {
    let address = shared_address(settings);
    let is_loopback = Url::parse(address).is_ok_and(|url| match url.host() {
        Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback() || address.is_unspecified(),
        None => false,
    });
    let is_misspelt = |text: &String| text.contains(|c: char| c.is_uppercase() || c == ' ');
    let flaws = [
        (is_loopback, AddressFlaw::Loopback),
        (
            settings.bucket.is_none()
                && settings.room.is_none()
                && (is_misspelt(&settings.url) || is_misspelt(&settings.database)),
            AddressFlaw::Spelling,
        ),
        (address.starts_with("http:"), AddressFlaw::PlainHttp),
        (address.starts_with("ws:"), AddressFlaw::PlainWebSocket),
    ];
    flaws.into_iter().filter_map(|(applies, flaw)| applies.then_some(flaw)).collect()
}
