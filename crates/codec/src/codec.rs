use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::chunk_id::ChunkIds;
use crate::cipher::Keyring;
use crate::doc_id::Obfuscation;
use crate::{Cipher, Format, IdKey, KeyError, Secrets};

/// Translates between files and the documents of one database. Share it between threads: it caches its keys.
pub struct Codec {
    pub(crate) format: Format,
    /// Present exactly when the format is encrypted.
    pub(crate) keyring: Option<Keyring>,
    pub(crate) chunk_ids: ChunkIds,
    pub(crate) obfuscation: Obfuscation,
    /// What a bucket's milestone holds to prove the id key.
    pub(crate) agreement: Option<String>,
    lacks_id_key: bool,
    accepts_unencrypted: bool,
}

impl Codec {
    /// `salt` is the Base64 from the sync parameters. Without it, only V1 can be read or written.
    ///
    /// This is cheap: the key is derived from the passphrase when it is first needed.
    pub fn new(format: Format, secrets: Secrets, salt: Option<&str>) -> Result<Self, KeyError> {
        let passphrase = secrets.passphrase();
        let keyring = if format.encrypt {
            let salt = salt.filter(|salt| !salt.is_empty()).map(|salt| BASE64_STANDARD.decode(salt));
            let salt = salt.transpose().map_err(|_| KeyError::InvalidSalt)?;
            Some(Keyring::new(
                passphrase.ok_or(KeyError::MissingPassphrase)?,
                salt,
                format.dynamic_iterations,
            ))
        } else {
            None
        };
        let id_key = secrets.id_key.as_ref().filter(|_| format.uses_id_key());
        Ok(Self {
            keyring,
            chunk_ids: ChunkIds::new(passphrase.filter(|_| format.encrypt), id_key),
            obfuscation: Obfuscation::new(&format, passphrase, id_key),
            agreement: id_key.filter(|_| format.has_keyed_ids()).map(IdKey::bucket_agreement),
            lacks_id_key: format.uses_id_key() && id_key.is_none(),
            accepts_unencrypted: false,
            format,
        })
    }

    /// Whether to read unencrypted documents although the format is encrypted. A very old vault holds such documents,
    /// but anyone with access to the server can write them too.
    pub fn accepting_unencrypted(self, accepts_unencrypted: bool) -> Self {
        Self { accepts_unencrypted, ..self }
    }

    /// Whether unencrypted documents are refused.
    pub fn refuses_unencrypted(&self) -> bool {
        self.format.encrypt && !self.accepts_unencrypted
    }

    /// The format that it writes.
    pub fn format(&self) -> &Format {
        &self.format
    }

    /// Derives the key now, which blocks for tens of milliseconds, so that no later call has to.
    pub fn warm_up(&self) {
        if let (Some(keyring), Cipher::V2) = (&self.keyring, self.format.cipher) {
            keyring.master();
        }
    }

    /// False when the format needs an id key and none was given. Such a codec is for reading only.
    pub fn can_derive_ids(&self) -> bool {
        !self.lacks_id_key
    }
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Codec").field("format", &self.format).finish_non_exhaustive()
    }
}
