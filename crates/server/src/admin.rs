//! The admin's account, as it is stored in the server's folder.

use std::num::NonZeroU32;

use local_store::StoreError;
use ring::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use ring::rand::{SecureRandom, SystemRandom};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use crate::folder::Folder;
use crate::{Account, StartError};

const FILE: &str = "account.json";
/// CouchDB's default since 3.4.
const ROUNDS: NonZeroU32 = NonZeroU32::new(600_000).unwrap();

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Admin {
    pub user: String,
    rounds: NonZeroU32,
    salt: String,
    pbkdf2_sha256: String,
}

impl Admin {
    /// Stores the given name and password in place of the old ones. Also returns the password, if it was generated.
    pub fn update(folder: &Folder, given: &Account) -> Result<(Self, Option<SecretString>), StartError> {
        let remembered = Self::read(folder)?;
        let user = given.user.as_deref().or(remembered.as_ref().map(|account| account.user.as_str()));
        let user = user.unwrap_or("admin").to_owned();
        let (account, generated) = match (&given.password, remembered.clone()) {
            (Some(password), Some(same)) if same.admits(&user, password.expose_secret()) => (same, None),
            (Some(password), _) => (Self::new(user, password)?, None),
            (None, Some(remembered)) => (Self { user, ..remembered }, None),
            (None, None) => {
                let password = random_hex()?.into();
                (Self::new(user, &password)?, Some(password))
            }
        };
        // An account that has not changed is not written, so that the server starts on a full disk.
        if remembered.as_ref() != Some(&account) {
            folder.write(FILE, &format!("{:#}\n", serde_json::json!(account)))?;
        }
        Ok((account, generated))
    }

    pub fn read(folder: &Folder) -> Result<Option<Self>, StartError> {
        folder.read(FILE, |text| serde_json::from_str(text).ok())
    }

    fn new(user: String, password: &SecretString) -> Result<Self, StoreError> {
        let (salt, mut hash) = (random_hex()?, [0; 32]);
        let password = password.expose_secret().as_bytes();
        pbkdf2::derive(PBKDF2_HMAC_SHA256, ROUNDS, salt.as_bytes(), password, &mut hash);
        Ok(Self { user, rounds: ROUNDS, salt, pbkdf2_sha256: hex::encode(hash) })
    }

    /// Slow by design, and as slow for a wrong name as for a wrong password.
    pub fn admits(&self, user: &str, password: &str) -> bool {
        let (salt, hash) = (self.salt.as_bytes(), hex::decode(&self.pbkdf2_sha256).unwrap_or_default());
        pbkdf2::verify(PBKDF2_HMAC_SHA256, self.rounds, salt, password.as_bytes(), &hash).is_ok()
            && user == self.user
    }
}

impl Account {
    pub(crate) fn check(&self) -> Result<(), StartError> {
        let fault = match (self.user.as_deref(), self.password.as_ref().map(ExposeSecret::expose_secret)) {
            (Some(""), _) => "the user name is empty",
            (Some(user), _) if user.contains(':') => "HTTP allows no colon in a user name",
            (_, Some("")) => "the password is empty",
            _ => return Ok(()),
        };
        Err(StartError::Account(fault))
    }
}

/// 128 random bits.
pub(crate) fn random_hex() -> Result<String, StoreError> {
    let mut bytes = [0; 16];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| std::io::Error::other("the system gave no random bytes"))?;
    Ok(hex::encode(bytes))
}
