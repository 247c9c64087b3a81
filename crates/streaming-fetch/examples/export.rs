//! Appends every leaf revision of a database to `FOLDER/revisions.ndjson`. Run again, it resumes from its checkpoint, so
//! it adds only what is new. A revision may appear twice. Start a new folder after the database has been rebuilt.
//!
//! With a passphrase the documents are decrypted. Without one they are written as the server holds them.
//!
//! ```text
//! LIVESYNC_PASSPHRASE=... cargo run -p streaming-fetch --example export -- http://ann:secret@127.0.0.1:5984/notes FOLDER
//! ```

use std::io::{ErrorKind, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use codec::settings::RemoteSettings;
use codec::{Codec, Format, Secrets};
use couchdb::Database;
use datastructure::{Entry, LocalDoc, RemoteBody, RemoteDoc, Seq};
use replicator::ControlDocs;
use replicator::ports::CouchDb;
use serde_json::json;
use streaming_fetch::ports::{BatchWriter, BoxError, Decoder, WriteResult};
use streaming_fetch::{Options, PageStyle, StreamingFetch};
use tokio::fs;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio::sync::Mutex;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, url, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: export URL FOLDER".into());
    };
    let passphrase = std::env::var("LIVESYNC_PASSPHRASE").ok().map(Into::into);
    let secrets = Secrets { passphrase, id_key: None };
    println!("{} new rows", export(url, secrets, Path::new(folder), None).await?);
    Ok(())
}

/// Returns how many rows were new. Without a `style`, pages are of the kind that suits the server.
pub async fn export(
    url: &str,
    secrets: Secrets,
    folder: &Path,
    style: Option<PageStyle>,
) -> Result<u64, BoxError> {
    let database = Database::new(RemoteSettings::from_url(url)?, couchdb::Options::default())?;
    let codec = if secrets.passphrase.is_some() {
        Some(ControlDocs::read(&database).await?.codec(secrets, &Format::default())?)
    } else {
        None
    };
    let (writer, since) = Export::resume(folder).await?;
    let page_style = style.unwrap_or(database.page_style().await);
    let options = Options { page_style, batch_docs: 1_000, ..Options::default() };
    let fetch =
        StreamingFetch { feed: &database, decoder: Arc::new(Decrypt(codec)), writer: &writer, options };
    Ok(fetch.run(since, |_| {}).await?.rows)
}

struct Decrypt(Option<Codec>);

impl Decoder for Decrypt {
    fn decode(&self, doc: RemoteDoc) -> Result<LocalDoc, BoxError> {
        match &self.0 {
            Some(codec) => Ok(codec.decode(doc)?),
            None => doc.try_map(|_, body| Ok(Entry::Other(body.0))),
        }
    }
}

struct Export {
    revisions: Mutex<fs::File>,
    /// Holds the sequence to resume from, and the length of the revisions file at that point.
    checkpoint: PathBuf,
}

impl Export {
    /// Cuts off what was written after the checkpoint, which may end in half a line.
    async fn resume(folder: &Path) -> Result<(Self, Seq), BoxError> {
        fs::create_dir_all(folder).await?;
        let checkpoint = folder.join("checkpoint.json");
        let (since, length) = match fs::read(&checkpoint).await {
            Err(error) if error.kind() == ErrorKind::NotFound => (Seq::start(), 0),
            json => serde_json::from_slice(&json?)?,
        };
        let path = folder.join("revisions.ndjson");
        let mut file = fs::File::options().create(true).truncate(false).write(true).open(path).await?;
        if file.metadata().await?.len() < length {
            return Err("revisions.ndjson is shorter than its checkpoint; start a new folder".into());
        }
        file.set_len(length).await?;
        file.seek(SeekFrom::End(0)).await?;
        Ok((Self { revisions: Mutex::new(file), checkpoint }, since))
    }
}

#[async_trait]
impl BatchWriter for Export {
    async fn write(&self, docs: Vec<LocalDoc>) -> Result<Vec<WriteResult>, BoxError> {
        let mut lines = Vec::new();
        for doc in docs {
            let line: RemoteDoc = doc.try_map(|_, entry| match entry {
                Entry::Other(fields) => Ok(RemoteBody(fields)),
                // This gives `{"file": {...}}` or `{"chunk": {...}}`.
                decoded => serde_json::from_value(json!(decoded)).map(RemoteBody),
            })?;
            serde_json::to_writer(&mut lines, &line)?;
            lines.push(b'\n');
        }
        self.revisions.lock().await.write_all(&lines).await?;
        // No result means that every document was accepted.
        Ok(Vec::new())
    }

    async fn checkpoint(&self, seq: &Seq) -> Result<(), BoxError> {
        let mut revisions = self.revisions.lock().await;
        revisions.flush().await?;
        revisions.sync_data().await?;
        let next = self.checkpoint.with_extension("next");
        let mut file = fs::File::create(&next).await?;
        file.write_all(&serde_json::to_vec(&(seq, revisions.stream_position().await?))?).await?;
        file.flush().await?;
        file.sync_data().await?;
        Ok(fs::rename(next, &self.checkpoint).await?)
    }
}
