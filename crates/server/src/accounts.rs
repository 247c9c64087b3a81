//! The accounts besides the admin's. Each reaches only its own databases.
//!
//! Each is a file in the server's folder. The server reads it for every request, so it needs no notice of a change.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use crate::StartError;
use crate::admin::{Admin, random_hex};
use crate::catalogue::{NAME_RULE, is_database_name};
use crate::folder::Folder;

const PREFIX: &str = "account-";
const SUFFIX: &str = ".json";

/// The accounts of a server's folder. They can be changed while a server runs on it.
#[derive(Clone)]
pub struct Accounts(pub(crate) Folder);

/// An account that reads and writes the documents of some databases, as a member does in CouchDB.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// The user name.
    pub name: String,
    /// The databases that it reaches.
    pub databases: BTreeSet<String>,
    /// The password is 128 random bits, so a slow hash would add nothing.
    pub(crate) sha256: String,
}

/// Why an account cannot be added or removed.
#[derive(Debug, thiserror::Error)]
pub enum AccountError {
    /// No server has been started on the folder.
    #[error("{} holds no server's data", .0.display())]
    NoServer(PathBuf),
    /// The account's name is not allowed.
    #[error("an account's name has 1 to 64 of a-z A-Z 0-9 . _ - @")]
    BadName,
    /// A database's name is not allowed.
    #[error("no database can be named {0}. {NAME_RULE}")]
    BadDatabase(String),
    /// The admin or another account has the name.
    #[error("there is already an account named {0}")]
    Taken(String),
    /// No account has the name.
    #[error("there is no account named {0} that can be removed")]
    Unknown(String),
    /// The folder cannot be read or written.
    #[error(transparent)]
    Folder(#[from] StartError),
}

impl Accounts {
    /// Opens a folder that a server has been started on.
    pub fn open(dir: &Path) -> Result<Self, AccountError> {
        match Folder::existing(dir) {
            Err(StartError::File { source, .. }) if source.kind() == io::ErrorKind::NotFound => {
                Err(AccountError::NoServer(dir.to_owned()))
            }
            folder => Ok(Self(folder?)),
        }
    }

    /// Makes an account, and returns its password. Only a hash of that is stored.
    pub fn add(&self, name: &str, databases: BTreeSet<String>) -> Result<SecretString, AccountError> {
        let file = file_name(name).ok_or(AccountError::BadName)?;
        if let Some(database) = databases.iter().find(|database| !is_database_name(database)) {
            return Err(AccountError::BadDatabase(database.clone()));
        }
        let is_admin = Admin::read(&self.0)?.is_some_and(|admin| admin.user.eq_ignore_ascii_case(name));
        if is_admin || self.0.path().join(&file).exists() {
            return Err(AccountError::Taken(name.to_owned()));
        }
        let password = random_hex().map_err(StartError::from)?;
        let member = Member { name: name.to_owned(), databases, sha256: hash(&password) };
        self.0.write(&file, &format!("{:#}\n", serde_json::json!(member)))?;
        Ok(password.into())
    }

    /// Every account but the admin's, in order of name.
    pub fn list(&self) -> Result<Vec<Member>, AccountError> {
        let mut members = Vec::new();
        for file in self.0.names()? {
            if file.starts_with(PREFIX) && file.ends_with(SUFFIX) {
                members.extend(self.read(&file)?);
            }
        }
        members.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(members)
    }

    /// Removes an account for good.
    pub fn remove(&self, name: &str) -> Result<(), AccountError> {
        let file = file_name(name).filter(|file| fs::exists(self.0.path().join(file)).unwrap_or(true));
        Ok(self.0.remove(&file.ok_or_else(|| AccountError::Unknown(name.to_owned()))?)?)
    }

    /// The account with exactly this name.
    pub(crate) fn get(&self, name: &str) -> Result<Option<Member>, StartError> {
        let Some(file) = file_name(name) else { return Ok(None) };
        Ok(self.read(&file)?.filter(|member| member.name == name))
    }

    fn read(&self, file: &str) -> Result<Option<Member>, StartError> {
        self.0.read(file, |text| serde_json::from_str(text).ok())
    }
}

impl Member {
    pub(crate) fn has_password(&self, password: &str) -> bool {
        hash(password) == self.sha256
    }
}

/// In lower case, so that two names are told apart alike on every file system. `None` if the name is not allowed.
fn file_name(name: &str) -> Option<String> {
    let is_allowed = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte));
    (is_allowed && (1..=64).contains(&name.len()))
        .then(|| format!("{PREFIX}{}{SUFFIX}", name.to_ascii_lowercase()))
}

fn hash(password: &str) -> String {
    hex::encode(digest(&SHA256, password.as_bytes()))
}
