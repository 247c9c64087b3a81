//! The control objects: the salt, the milestone, and this client's own. Official peers pass over all their names.

use datastructure::{DocId, Fields};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::ports::{Condition, Put};
use crate::{Error, Journal};

const PARAMETERS: &str = "_obsidian_livesync_journal_sync_parameters.json";
const MILESTONE: &str = "_00000000-milestone.json";
const OWN_PREFIX: &str = "_livesync-";
/// The rest of such a name is a salt, so a listing shows them all.
pub(crate) const SALT_PREFIX: &str = "_livesync-salt-";
pub(crate) const WIPING: &str = "_livesync-wiping";
const CONTROL_BYTES: usize = 16 << 20;
const DELETIONS_AT_ONCE: usize = 8;

impl Journal {
    /// The control document with this `_local` id. Its `_rev` is the object's ETag.
    pub async fn control(&self, id: &str) -> Result<Option<Fields>, Error> {
        let name = object_name(id);
        let Some(content) = self.bucket.get(&name, CONTROL_BYTES).await? else { return Ok(None) };
        let mut doc: Fields = serde_json::from_slice(&content.bytes).map_err(|_| Error::Malformed(name))?;
        doc.insert("_id".to_owned(), id.into());
        doc.insert("_rev".to_owned(), content.etag.into());
        Ok(Some(doc))
    }

    /// The bytes of any object, for keeping one that cannot be read.
    pub async fn object(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.bucket.get(name, crate::pack::LIMIT_BYTES).await?.map(|content| content.bytes))
    }

    /// Writes a control document, unless the stored one is another than `doc`'s `_rev` names. It never replaces a salt.
    ///
    /// A server may ignore the condition, so read back what matters.
    pub async fn put_control(&self, id: &str, doc: &Fields) -> Result<bool, Error> {
        let etag = |doc: &Fields| doc.get("_rev").and_then(Value::as_str).map(str::to_owned);
        let (current, expected) = (self.control(id).await?, etag(doc));
        if current.as_ref().and_then(etag) != expected {
            return Ok(false);
        }
        if id == DocId::SYNC_PARAMETERS && current.as_ref().is_some_and(has_salt) {
            return Ok(false);
        }
        let mut stored = doc.clone();
        stored.remove("_rev");
        stored.insert("_id".to_owned(), id.into());
        let (name, bytes) = (object_name(id), Value::Object(stored).to_string().into_bytes());
        let condition = expected.clone().map_or(Condition::Absent, Condition::Unchanged);
        if self.bucket.put(&name, &bytes, condition).await? == Put::Stored {
            return Ok(true);
        }
        // If the condition still holds, it is conditions that the server declines.
        Ok(self.control(id).await?.as_ref().and_then(etag) == expected
            && self.bucket.put(&name, &bytes, Condition::None).await? == Put::Stored)
    }

    /// As [`Self::put_control`] for the sync parameters that hold `salt`, which must be one that the packs may have.
    pub async fn put_salt(&self, parameters: &Fields, salt: &[u8]) -> Result<bool, Error> {
        let survey = self.survey().await?;
        if !survey.salts().iter().any(|known| known == salt) {
            if !survey.packs.is_empty() {
                return Err(Error::SaltLost);
            }
            self.remember_salt(salt).await?;
        }
        self.put_control(DocId::SYNC_PARAMETERS, parameters).await
    }

    /// Keeps a salt where no official peer overwrites it. Some replace the real one when a request for it fails.
    pub async fn remember_salt(&self, salt: &[u8]) -> Result<(), Error> {
        self.bucket.put(&format!("{SALT_PREFIX}{}", hex::encode(salt)), b"{}", Condition::None).await?;
        Ok(())
    }

    /// Deletes the packs and the control objects, and nothing else: a stray may belong to another vault.
    ///
    /// Until it ends, [`Survey::is_being_wiped`](crate::Survey::is_being_wiped) holds, so that what is left cannot pass
    /// for the vault. The milestone goes late, since its lock keeps official peers out.
    pub async fn wipe(&self) -> Result<(), Error> {
        self.bucket.put(WIPING, b"{}", Condition::None).await?;
        let survey = self.survey().await?;
        let own = survey.control.into_iter().filter(|object| object.name.starts_with(OWN_PREFIX));
        let names: Vec<_> = survey.packs.into_iter().chain(own).map(|object| object.name).collect();
        let deletions = names.into_iter().filter(|name| name != WIPING);
        stream::iter(deletions.collect::<Vec<_>>())
            .map(|name| async move { self.bucket.delete(&name).await })
            .buffer_unordered(DELETIONS_AT_ONCE)
            .try_collect::<()>()
            .await?;
        for name in [PARAMETERS, MILESTONE, WIPING] {
            self.bucket.delete(name).await?;
        }
        Ok(())
    }
}

fn has_salt(parameters: &Fields) -> bool {
    parameters.get("pbkdf2salt").and_then(Value::as_str).is_some_and(|salt| !salt.is_empty())
}

fn object_name(id: &str) -> String {
    match id {
        DocId::SYNC_PARAMETERS => PARAMETERS.to_owned(),
        DocId::MILESTONE => MILESTONE.to_owned(),
        id => {
            format!("{OWN_PREFIX}{}.json", id.trim_start_matches("_local/").trim_start_matches("livesync-"))
        }
    }
}
