//! The bucket as a whole: its control objects, and filling and emptying it.

use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use codec::{Codec, Format};
use datastructure::{DocId, Family, Fields, RemoteDoc};
use journal::{Survey, pack};
use serde_json::Value;

use super::milestone::version_document;
use super::{ObjectStorage, packs};
use crate::control::get;
use crate::ports::{DatabaseInfo, Rejection};
use crate::task::blocking;
use crate::{Central, ControlDocs, Error, RemoteError};

/// The size of an encrypted pack without records, with a little to spare.
const EMPTY_PACK_BYTES: u64 = 68;

impl ObjectStorage {
    /// The control documents and the listing, in three requests.
    pub(super) async fn look(&self) -> Result<(ControlDocs, Survey), RemoteError> {
        let survey = async { Ok(self.journal.survey().await?) };
        let (mut survey, parameters, milestone) =
            tokio::try_join!(survey, get(self, DocId::SYNC_PARAMETERS), get(self, DocId::MILESTONE))?;
        // The listing may only have been a moment too early.
        if Option::is_some(&milestone) && survey.control.is_empty() {
            survey = self.journal.survey().await?;
            if survey.control.is_empty() && self.journal.control(DocId::MILESTONE).await?.is_some() {
                return Err(journal::Error::Unlisted.into());
            }
        }
        Ok((ControlDocs { info: info(&survey)?, version: None, parameters, milestone }, survey))
    }
}

fn info(survey: &Survey) -> Result<DatabaseInfo, RemoteError> {
    if survey.is_being_wiped() {
        return Err(RemoteError::NoDatabase);
    }
    let bytes = survey.packs.iter().map(|pack| pack.size).fold(0, u64::saturating_add);
    Ok(DatabaseInfo {
        documents: survey.packs.iter().filter(|pack| pack.size > EMPTY_PACK_BYTES).count() as u64,
        update_seq: survey.newest().to_owned(),
        file_bytes: bytes,
        active_bytes: bytes,
        is_bucket: true,
        stray: survey.strays.first().cloned(),
        ..DatabaseInfo::default()
    })
}

#[async_trait]
impl Central for ObjectStorage {
    async fn info(&self) -> Result<DatabaseInfo, RemoteError> {
        info(&self.journal.survey().await?)
    }

    async fn get(&self, id: &str) -> Result<Option<Fields>, RemoteError> {
        Ok(if id == DocId::VERSION { None } else { self.journal.control(id).await? })
    }

    async fn put(&self, id: &str, doc: &Fields) -> Result<bool, RemoteError> {
        let salt = doc.get("pbkdf2salt").and_then(|salt| BASE64_STANDARD.decode(salt.as_str()?).ok());
        Ok(match salt {
            Some(salt) => self.journal.put_salt(doc, &salt).await?,
            None => self.journal.put_control(id, doc).await?,
        })
    }

    async fn store(&self, _: &[RemoteDoc]) -> Result<Vec<Rejection>, RemoteError> {
        Err(RemoteError::Bucket("a bucket takes documents only together with their keys".to_owned()))
    }

    /// Control documents are left out, but for a version document that declares NFC. A pack is stored even if that
    /// leaves nothing, since an empty one can prove a passphrase.
    async fn import(&self, docs: Vec<RemoteDoc>, codec: &Arc<Codec>) -> Result<Vec<Rejection>, Error> {
        let codec = codec.clone();
        let (sealed, rejections) = blocking(move || {
            let (mut lines, mut rejections) = (Vec::new(), Vec::new());
            if codec.format().nfc && docs.iter().any(|doc| doc.id.family() == Family::Control) {
                // An official peer refuses its own copy of such a vault unless this has come with the files.
                lines
                    .push(pack::document_line(&version_document(&Format { nfc: true, ..Format::default() })));
            }
            for doc in
                docs.into_iter().filter(|doc| matches!(doc.id.family(), Family::Chunk | Family::Metadata(_)))
            {
                let id = doc.id.clone();
                match codec.decode(doc).map_err(|error| error.to_string()).and_then(packs::line) {
                    Ok(line) => lines.push(line),
                    Err(reason) => rejections.push(Rejection { id, reason }),
                }
            }
            let (mut sealed, mut parts) = (Vec::new(), pack::parts(lines.iter().map(String::as_str)));
            while sealed.is_empty() || !parts.is_empty() {
                let (deflated, taken) = pack::fill(&parts);
                parts.drain(..taken);
                sealed.push(codec.seal_pack(deflated)?);
            }
            Ok::<_, Error>((sealed, rejections))
        })
        .await?;
        let _alone = self.importing.lock().await;
        for bytes in sealed {
            self.journal.append(&bytes, "").await?;
        }
        Ok(rejections)
    }

    /// Keys that may write objects can usually delete them too, and only trying tells.
    async fn is_admin(&self) -> Result<bool, RemoteError> {
        Ok(true)
    }

    /// The bucket itself is the user's to create. This only finishes a deletion that was interrupted.
    async fn create(&self) -> Result<bool, RemoteError> {
        let is_unfinished = self.journal.survey().await?.is_being_wiped();
        if is_unfinished {
            self.journal.wipe().await?;
        }
        Ok(is_unfinished)
    }

    async fn delete(&self) -> Result<(), RemoteError> {
        Ok(self.journal.wipe().await?)
    }

    /// A bucket's policy outlives its objects.
    async fn security(&self) -> Result<Value, RemoteError> {
        Ok(Value::Null)
    }

    async fn set_security(&self, _: &Value) -> Result<(), RemoteError> {
        Ok(())
    }

    async fn compact(&self) -> Result<(), RemoteError> {
        Err(RemoteError::Bucket("a bucket cannot be compacted".to_owned()))
    }

    async fn object(&self, name: &str) -> Result<Option<Vec<u8>>, RemoteError> {
        Ok(self.journal.object(name).await?)
    }
}
