//! Keeps a decrypted copy of a database in the local store at `FOLDER`. It retries after a passing failure, resumes from
//! its checkpoint, and starts afresh when the database has been rebuilt. It only reads from the server.
//!
//! ```text
//! LIVESYNC_PASSPHRASE=... cargo run -p rebuilder --example mirror -- http://ann:secret@127.0.0.1:5984/notes FOLDER
//! ```

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use codec::settings::RemoteSettings;
use codec::{Codec, Format, Secrets};
use couchdb::Database;
use datastructure::{LocalDoc, RemoteDoc, Seq};
use local_store::Store;
use rebuilder::ports::{BoxError, LocalDatabase, Source};
use rebuilder::{Checkpoint, Failure, Fetch, FetchMethod};
use replicator::ports::CouchDb;
use replicator::{ControlDocs, RemoteError};
use streaming_fetch::ports::{BatchWriter, Decoder, WriteResult};
use streaming_fetch::{Options, StreamingFetch};

/// The store's database that holds the copy. Each body is an `Entry` in JSON.
pub const COPY: &str = "mirror";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, url, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: mirror URL FOLDER".into());
    };
    let passphrase = std::env::var("LIVESYNC_PASSPHRASE").ok().map(Into::into);
    let secrets = Secrets { passphrase, id_key: None };
    println!("the copy has {} documents", mirror(url, secrets, Path::new(folder)).await?);
    Ok(())
}

/// Brings the copy up to date, and returns how many documents it has.
pub async fn mirror(url: &str, secrets: Secrets, folder: &Path) -> Result<usize, BoxError> {
    let local = Local(Store::open(folder)?);
    let source = Server {
        database: Database::new(RemoteSettings::from_url(url)?, couchdb::Options::default())?,
        secrets,
        local: &local,
    };
    // A device would now scan its vault and call `finalise`, which clears the checkpoint. A mirror keeps the
    // checkpoint, so that the next run copies only what is new.
    Fetch { local: &local, source: &source }.download(FetchMethod::Fast).await?;
    Ok(local.0.database(COPY)?.documents("").count())
}

struct Local(Store);

impl Local {
    /// The store keeps writes in order, so this flush also makes every earlier document durable.
    fn set_checkpoint(&self, json: Option<&[u8]>) -> Result<(), BoxError> {
        self.0.database(COPY)?.set_local("checkpoint", json)?;
        Ok(self.0.flush()?)
    }
}

#[async_trait]
impl LocalDatabase for Local {
    async fn checkpoint(&self) -> Result<Option<Checkpoint>, BoxError> {
        let json = self.0.database(COPY)?.local("checkpoint")?;
        Ok(json.map(|json| serde_json::from_slice(&json)).transpose()?)
    }

    async fn save_checkpoint(&self, checkpoint: &Checkpoint) -> Result<(), BoxError> {
        self.set_checkpoint(Some(&serde_json::to_vec(checkpoint)?))
    }

    async fn clear_checkpoint(&self) -> Result<(), BoxError> {
        self.set_checkpoint(None)
    }

    async fn reset(&self) -> Result<(), BoxError> {
        self.0.delete(COPY)?;
        Ok(self.0.compact(|_| 0)?)
    }

    /// A mirror has no vault to write files to.
    async fn resume_reflection(&self) -> Result<(), BoxError> {
        Ok(())
    }
}

struct Server<'a> {
    database: Database,
    secrets: Secrets,
    local: &'a Local,
}

#[async_trait]
impl Source for Server<'_> {
    async fn identity(&self) -> Result<String, Failure> {
        let control = ControlDocs::read(&self.database).await.map_err(classify)?;
        Ok(serde_json::json!(control.identity()).to_string())
    }

    async fn transfer(&self, from: &Checkpoint) -> Result<(), Failure> {
        let control = ControlDocs::read(&self.database).await.map_err(classify)?;
        let codec = control.codec(self.secrets.clone(), &Format::default()).map_err(classify)?;
        let options = Options { page_style: self.database.page_style().await, ..Options::default() };
        let writer = Writer { local: self.local, from };
        let fetch = StreamingFetch {
            feed: &self.database,
            decoder: Arc::new(Decrypt(codec)),
            writer: &writer,
            options,
        };
        fetch.run(from.seq.clone(), |_| {}).await.map(drop).map_err(|failure| Failure {
            transient: failure.retryable,
            retry_after: failure.retry_after,
            error: failure.into(),
        })
    }

    /// A mirror never writes to the server, so the other devices need not accept it.
    async fn mark_resolved(&self) -> Result<(), BoxError> {
        Ok(())
    }
}

fn classify(error: impl Into<replicator::Error>) -> Failure {
    let error = error.into();
    let remote = if let replicator::Error::Remote(remote) = &error { Some(remote) } else { None };
    let transient = remote.is_some_and(RemoteError::is_transient);
    Failure { transient, retry_after: remote.and_then(RemoteError::retry_after), error: error.into() }
}

struct Writer<'a> {
    local: &'a Local,
    from: &'a Checkpoint,
}

#[async_trait]
impl BatchWriter for Writer<'_> {
    async fn write(&self, docs: Vec<LocalDoc>) -> Result<Vec<WriteResult>, BoxError> {
        let docs = docs.into_iter().map(|doc| doc.try_map(|_, entry| serde_json::to_vec(&entry)));
        self.local.0.database(COPY)?.put(&docs.collect::<Result<Vec<_>, _>>()?)?;
        Ok(Vec::new())
    }

    async fn checkpoint(&self, seq: &Seq) -> Result<(), BoxError> {
        self.local.save_checkpoint(&self.from.at(seq.clone())).await
    }
}

struct Decrypt(Codec);

impl Decoder for Decrypt {
    fn decode(&self, doc: RemoteDoc) -> Result<LocalDoc, BoxError> {
        Ok(self.0.decode(doc)?)
    }
}
