//! What Object Storage needs of the keys: a pack is encrypted whole, and the milestone proves the id key.

use crate::{Codec, EncodeError};

impl Codec {
    /// Encrypts a pack, if the format is encrypted.
    pub fn seal_pack(&self, deflated: Vec<u8>) -> Result<Vec<u8>, EncodeError> {
        match &self.keyring {
            Some(keyring) => keyring.encrypt_bytes(self.format.cipher, &deflated),
            None => Ok(deflated),
        }
    }

    /// Decrypts a pack, whichever scheme wrote it. `other_salts` are those that the bucket had before its present one.
    pub fn open_pack(&self, stored: Vec<u8>, other_salts: &[Vec<u8>]) -> Option<Vec<u8>> {
        match &self.keyring {
            Some(keyring) => keyring.decrypt_bytes(&stored, other_salts),
            None => Some(stored),
        }
    }

    /// The milestone's `encrypted_id_derivation_proof`, if the format has [keyed ids](crate::Format::has_keyed_ids).
    pub fn id_proof(&self) -> Option<String> {
        self.keyring.as_ref()?.encrypt_salted(self.agreement.as_ref()?)
    }

    /// Whether that field proves this id key. `None` if it does not decrypt, or there is no key to compare.
    pub fn matches_id_proof(&self, field: &str) -> Option<bool> {
        let own = self.agreement.as_ref()?;
        Some(self.keyring.as_ref()?.decrypt(field.to_owned()).ok()? == *own)
    }
}
