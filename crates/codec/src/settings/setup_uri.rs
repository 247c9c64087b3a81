use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use ring::digest::{SHA256, digest};
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::{RemoteSettings, SettingsError, qr, strip_prefix_ignoring_case, unquote};
use crate::cipher::{Keyring, SALTED_MARK};

const ENCRYPTED: &str = "obsidian://setuplivesync?settings=";
const QR: &str = "obsidian://setuplivesync?settingsQR=";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const WEEK_MS: i64 = 7 * 24 * 60 * 60 * 1000;

/// How long a Setup URI is valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// It never expires, and every release of the plug-in reads it.
    Persistent,
    /// Until the next Thursday at 00:00 UTC, and only in plug-ins from 1.0.33.
    TimeBound {
        /// The current time, in Unix milliseconds.
        now_ms: i64,
    },
}

impl Expiry {
    /// The first moment at which the URI no longer opens, in Unix milliseconds.
    pub fn ends_at_ms(self) -> Option<i64> {
        match self {
            Self::Persistent => None,
            Self::TimeBound { now_ms } => Some((now_ms.div_euclid(WEEK_MS) + 1).saturating_mul(WEEK_MS)),
        }
    }

    fn keyring(self, passphrase: &str) -> Keyring {
        let Self::TimeBound { now_ms } = self else { return Keyring::new(passphrase, None, false) };
        let key = hmac::Key::new(hmac::HMAC_SHA256, digest(&SHA256, passphrase.as_bytes()).as_ref());
        let context = format!(r#"["livesync/setup-uri","tb1","ephemeral",{}]"#, now_ms.div_euclid(WEEK_MS));
        Keyring::new(&hex::encode(hmac::sign(&key, context.as_bytes())), None, false)
    }
}

impl RemoteSettings {
    /// Reads a Setup URI of any release, or the URI in a QR code, which needs no passphrase.
    pub fn from_setup_uri(
        uri: &str,
        passphrase: Option<&SecretString>,
        now_ms: i64,
    ) -> Result<Self, SettingsError> {
        // The payload is percent-encoded, so any white space was added on the way.
        let uri: String = unquote(uri).split_whitespace().collect();
        let payload = |prefix| {
            let encoded = strip_prefix_ignoring_case(&uri, prefix)?;
            percent_decode_str(encoded).decode_utf8().ok()
        };
        if let Some(list) = payload(QR) {
            return Self::from_object(
                qr::decode(&list).ok_or(SettingsError::Malformed("the QR payload is damaged"))?,
            );
        }
        let sealed = payload(ENCRYPTED).ok_or(SettingsError::Malformed("this is not a Setup URI"))?;
        let passphrase = required(passphrase)?;
        let time_bound = sealed.starts_with(SALTED_MARK).then_some(Expiry::TimeBound { now_ms });
        let json = (time_bound.into_iter().chain([Expiry::Persistent]))
            .find_map(|expiry| expiry.keyring(passphrase).decrypt(sealed.to_string()).ok())
            .ok_or(SettingsError::UndecryptableUri)?;
        let object = serde_json::from_str(&json);
        Self::from_object(object.map_err(|_| SettingsError::Malformed("the Setup URI holds no JSON object"))?)
    }

    /// A Setup URI with the connection, the secrets and [`Self::values`], which must hold the format's tweaks.
    pub fn to_setup_uri(&self, passphrase: &SecretString, expiry: Expiry) -> Result<String, SettingsError> {
        let json = Value::Object(self.to_object()?).to_string();
        let sealed = expiry.keyring(required(Some(passphrase))?).encrypt_salted(&json).ok_or(TOO_LONG)?;
        Ok(format!("{ENCRYPTED}{}", utf8_percent_encode(&sealed, ESCAPED)))
    }

    /// The same for a QR code. This form is **not encrypted**: whoever sees it has every secret.
    pub fn to_qr_uri(&self) -> Result<String, SettingsError> {
        let list = qr::encode(&self.to_object()?).ok_or(TOO_LONG)?;
        Ok(format!("{QR}{}", utf8_percent_encode(&list, ESCAPED)))
    }
}

const TOO_LONG: SettingsError = SettingsError::Malformed("a value is too long");

fn required(passphrase: Option<&SecretString>) -> Result<&str, SettingsError> {
    passphrase
        .map(ExposeSecret::expose_secret)
        .filter(|text| !text.is_empty())
        .ok_or(SettingsError::PassphraseNeeded)
}
