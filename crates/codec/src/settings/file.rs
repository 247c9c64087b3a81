use datastructure::Fields;
use secrecy::{ExposeSecret, SecretString};

use super::bucket::SEALED_KEYS;
use super::object::active_connection;
use super::{RemoteSettings, SettingsError};
use crate::cipher::{Keyring, is_sealed_setting};
use crate::format::setting;

const NOT_AN_OBJECT: SettingsError =
    SettingsError::Malformed("the file is not a JSON object; look for a comment or a stray comma");

impl RemoteSettings {
    /// Reads the plug-in's `data.json` or the official CLI's `settings.json`.
    ///
    /// `config_passphrase` is needed only if the user chose one to protect the secrets in that file.
    pub fn from_settings_file(
        text: &str,
        config_passphrase: Option<&SecretString>,
    ) -> Result<Self, SettingsError> {
        let mut object: Fields =
            serde_json::from_str(text.trim_start_matches('\u{FEFF}')).map_err(|_| NOT_AN_OBJECT)?;
        let passphrase = match setting::<String>(&object, "configPassphraseStore")?.as_str() {
            "LOCALSTORAGE" | "ASK_AT_LAUNCH" => config_passphrase.map(ExposeSecret::expose_secret),
            _ => Some("*"),
        };
        let keyring =
            passphrase.map(|own| Keyring::new(&format!("{own}rHGMPtr6oWw7VSa3W3wpa8fT8U"), None, false));
        let reveal = |stored: String| {
            // Releases before 1.0.33 saved a passphrase that begins with `%` as it was.
            if !is_sealed_setting(&stored) {
                return Ok(stored);
            }
            let keyring = keyring.as_ref().ok_or(SettingsError::PassphraseNeeded)?;
            keyring.decrypt(stored).map_err(|_| SettingsError::UndecryptableFile)
        };

        if let Some(connection) = active_connection(&mut object) {
            *connection = reveal(std::mem::take(connection))?;
        } else {
            let connection = reveal(setting(&object, "encryptedCouchDBConnection")?)?;
            if !connection.is_empty() {
                let keys: Fields =
                    serde_json::from_str(&connection).map_err(|_| SettingsError::UndecryptableFile)?;
                object.extend(keys.into_iter().filter(|(key, value)| {
                    (key.starts_with("couchDB_") || key == "jwtKey" || SEALED_KEYS.contains(&key.as_str()))
                        && value.as_str() != Some("")
                }));
            }
        }
        for (stored, clear, applies) in [
            ("encryptedPassphrase", "passphrase", setting(&object, "encrypt")?),
            ("encryptedIdDerivationKey", "idDerivationKey", true),
        ] {
            let stored: String = setting(&object, stored)?;
            if applies && !stored.is_empty() {
                object.insert(clear.into(), reveal(stored)?.into());
            }
        }
        Self::from_object(object)
    }
}
