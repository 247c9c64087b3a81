//! The flat settings object that Setup URIs, QR payloads and settings files all hold.

use datastructure::Fields;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::address::JWT_MINUTES;
use super::bucket::REMOTE_TYPE;
use super::{Jwt, RemoteSettings, SettingsError, non_empty, parse_custom_headers, qr, room};
use crate::format::{fields, setting};
use crate::{Format, FormatError, IdKey, KeyError, Secrets};

impl RemoteSettings {
    /// Reads an object whose secrets are in clear.
    pub(super) fn from_object(mut object: Fields) -> Result<Self, SettingsError> {
        // JavaScript computes with a quoted number as with any other, so the plug-in accepts one.
        for key in ["customChunkSize", "minimumChunkSize", "jwtExpDuration"] {
            if let Some(number) = object.get(key).and_then(|value| value.as_str()?.trim().parse().ok()) {
                object.insert(key.to_owned(), Value::Number(number));
            }
        }
        let mut settings = match active_connection(&mut object) {
            Some(connection) => Self::from_connection_string(connection)?,
            None => Self::from_flat_keys(&object)?,
        };
        let id_key = non_empty::<String>(setting(&object, "idDerivationKey")?);
        if Format::from_tweaks(&object)?.independent_ids != id_key.is_some() {
            return Err(SettingsError::IdKeyMismatch);
        }
        settings.secrets = Secrets {
            passphrase: non_empty(setting(&object, "passphrase")?),
            id_key: id_key.as_deref().map(IdKey::from_hex).transpose()?,
        };
        object.retain(|key, _| is_plain_value(key));
        settings.values = object;
        Ok(settings)
    }

    fn from_flat_keys(object: &Fields) -> Result<Self, SettingsError> {
        let text = |key| setting::<String>(object, key);
        match text("remoteType")?.as_str() {
            "" => {}
            REMOTE_TYPE => return Self::from_bucket_keys(object),
            room::REMOTE_TYPE => return Self::from_room_keys(object),
            _ => return Err(FormatError { key: "remoteType" }.into()),
        }
        let address: String = non_empty(text("couchDB_URI")?).ok_or(SettingsError::MissingServer)?;
        let mut settings = Self::at(&address, &text("couchDB_DBNAME")?)?;
        settings.user = non_empty(text("couchDB_USER")?).or(settings.user);
        settings.password = non_empty(text("couchDB_PASSWORD")?).or(settings.password);
        settings.custom_headers = parse_custom_headers(&text("couchDB_CustomHeaders")?);
        if setting(object, "useJWT")? {
            let minutes = setting::<Option<f64>>(object, "jwtExpDuration")?;
            settings.jwt = Some(Jwt {
                algorithm: text("jwtAlgorithm")?,
                key: text("jwtKey")?.into(),
                kid: text("jwtKid")?,
                subject: text("jwtSub")?,
                minutes: minutes.map_or(JWT_MINUTES, |minutes| minutes.ceil() as u32),
            });
        }
        Ok(settings)
    }

    /// The plug-in merges an import into the device's settings, so even empty keys are written.
    pub(super) fn to_object(&self) -> Result<Fields, SettingsError> {
        let format = Format::from_tweaks(&self.values)?;
        if format.encrypt && self.secrets.passphrase().is_none() {
            return Err(KeyError::MissingPassphrase.into());
        }
        let id_key = match (format.independent_ids, &self.secrets.id_key) {
            (false, _) => String::new(),
            (true, Some(key)) => key.to_hex(),
            (true, None) => return Err(SettingsError::IdKeyMismatch),
        };
        let exposed = |secret: Option<&SecretString>| json!(secret.map_or("", ExposeSecret::expose_secret));
        let headers: Vec<_> =
            self.custom_headers.iter().map(|(name, value)| format!("{name}: {value}")).collect();
        let (jwt, headers) = (self.jwt.as_ref(), headers.join("\n"));

        let mut object = self.values.clone();
        object.extend(match (&self.bucket, &self.room) {
            (Some(place), _) => self.bucket_keys(place, &headers),
            (_, Some(room)) => self.room_keys(room),
            (None, None) => fields([
                ("remoteType", json!("")),
                ("couchDB_URI", json!(self.url)),
                ("couchDB_DBNAME", json!(self.database)),
                ("couchDB_USER", json!(self.user.as_deref().unwrap_or_default())),
                ("couchDB_PASSWORD", exposed(self.password.as_ref())),
                ("couchDB_CustomHeaders", json!(headers)),
                ("useJWT", json!(jwt.is_some())),
                ("jwtAlgorithm", json!(jwt.map_or("", |jwt| &jwt.algorithm))),
                ("jwtKey", exposed(jwt.map(|jwt| &jwt.key))),
                ("jwtKid", json!(jwt.map_or("", |jwt| &jwt.kid))),
                ("jwtSub", json!(jwt.map_or("", |jwt| &jwt.subject))),
                ("jwtExpDuration", json!(jwt.map_or(JWT_MINUTES, |jwt| jwt.minutes))),
            ]),
        });
        object.extend(fields([
            ("isConfigured", json!(true)),
            // The plug-in makes a profile from the flat keys only if it has none.
            ("remoteConfigurations", json!({})),
            ("activeConfigurationId", json!("")),
            ("passphrase", exposed(self.secrets.passphrase.as_ref())),
            ("idDerivationVersion", json!(u8::from(format.independent_ids))),
            ("idDerivationKey", json!(id_key)),
            ("configPassphraseStore", json!("")),
            ("encryptedCouchDBConnection", json!("")),
            ("encryptedPassphrase", json!("")),
            ("encryptedIdDerivationKey", json!("")),
        ]));
        Ok(object)
    }
}

/// The connection string of the active profile, which overrides the flat keys.
pub(super) fn active_connection(object: &mut Fields) -> Option<&mut String> {
    let id = object.get("activeConfigurationId")?.as_str()?.to_owned();
    match object.get_mut("remoteConfigurations")?.get_mut(id)?.get_mut("uri")? {
        Value::String(connection) => Some(connection),
        _ => None,
    }
}

/// Only known keys pass, since a later release may add a secret under any name.
fn is_plain_value(key: &str) -> bool {
    const CONNECTION_PREFIXES: [&str; 6] = ["couchDB_", "jwt", "encrypted", "remote", "bucket", "P2P_"];
    const CONNECTION_KEYS: [&str; 10] = [
        "passphrase",
        "idDerivationKey",
        "configPassphraseStore",
        "activeConfigurationId",
        "useJWT",
        "accessKey",
        "secretKey",
        "endpoint",
        "region",
        "forcePathStyle",
    ];
    qr::POSITIONS.iter().any(|(known, _)| known == key)
        && !CONNECTION_KEYS.contains(&key)
        && !CONNECTION_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}
