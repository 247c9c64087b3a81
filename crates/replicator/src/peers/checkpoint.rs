//! How far this device has read a peer's feed.
//!
//! The position is kept here, and also in a *mark* on the peer. A peer whose store was replaced has no mark, and one
//! whose store was restored has an earlier position in it. Either uses its numbers anew, so it is read from the start.

use datastructure::Fields;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Home;
use super::guest::Guest;
use super::ports::CallError;
use super::wire::{self, raw};
use crate::membership::random;
use crate::{Error, StorageError};

/// Begins the note on one peer's position.
const NOTE: &str = "checkpoint/";

/// Makes this device read each peer from the start.
pub(super) fn forget_all(home: &Home) -> Result<(), StorageError> {
    home.feed.notes(NOTE)?.iter().try_for_each(|name| home.feed.set_note(&format!("{NOTE}{name}"), None))
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Position {
    mark: String,
    since: u64,
}

pub(super) struct Checkpoint<'a> {
    home: &'a Home,
    guest: &'a Guest,
    note: String,
    mark_id: String,
    mark_rev: Option<Value>,
    position: Position,
}

impl<'a> Checkpoint<'a> {
    pub async fn open(home: &'a Home, guest: &'a Guest, database: &str) -> Result<Self, Error> {
        // Official peers may all have one name for their databases.
        let note = format!("{NOTE}{}", json!([guest.name, database]));
        let mark_id = format!("{}{}-{database}", wire::MARK_PREFIX, home.database_name());
        let mut found: Fields = match guest.try_call(wire::GET, vec![raw(&mark_id)]).await {
            Err(CallError::Remote(message)) if message == wire::MISSING => Fields::new(),
            answer => guest.parse(wire::GET, answer.map_err(|error| guest.lost(&error))?)?,
        };
        let mark_rev = found.remove("_rev");
        let theirs: Position = serde_json::from_value(found.into()).unwrap_or_default();
        let own =
            home.note::<Position>(&note)?.filter(|own| own.mark == theirs.mark && own.since <= theirs.since);
        let is_new = own.is_none();
        let position = match own {
            Some(own) => own,
            None => Position { mark: format!("{:020}", u64::from_le_bytes(random()?)), since: 0 },
        };
        let mut checkpoint = Self { home, guest, note, mark_id, mark_rev, position };
        if is_new {
            checkpoint.save().await?;
        }
        Ok(checkpoint)
    }

    pub fn since(&self) -> u64 {
        self.position.since
    }

    /// Records that the replica has been given everything up to `since`.
    pub async fn advance(&mut self, since: u64) -> Result<(), Error> {
        if std::mem::replace(&mut self.position.since, since) == since { Ok(()) } else { self.save().await }
    }

    /// The peer's copy goes first, so that it is never the earlier one unless the peer has gone back.
    async fn save(&mut self) -> Result<(), Error> {
        let mut doc = json!(self.position);
        doc["_id"] = self.mark_id.as_str().into();
        if let Some(rev) = self.mark_rev.take() {
            doc["_rev"] = rev;
        }
        let mut stored: Fields = self.guest.call(wire::PUT, vec![raw(&doc), raw(&json!({}))]).await?;
        self.mark_rev = stored.remove("rev");
        Ok(self.home.set_note(&self.note, &self.position)?)
    }
}
