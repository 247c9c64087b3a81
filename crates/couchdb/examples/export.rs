//! Pairs `streaming-fetch` with this crate and a writer of its own. It appends every leaf of a database to
//! `revisions.ndjson`, as the server holds it. Run again, it carries on from its checkpoint.
//!
//! ```text
//! cargo run -p couchdb --example export -- http://ann:secret@127.0.0.1:5984/notes FOLDER
//! ```

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use codec::settings::RemoteSettings;
use couchdb::{Authentication, Database};
use datastructure::{Entry, LocalDoc, RemoteBody, RemoteDoc, Seq};
use streaming_fetch::ports::{BatchWriter, BoxError, Decoder, WriteResult};
use streaming_fetch::{Options, PageStyle, StreamingFetch};
use tokio::fs;
use tokio::io::AsyncWriteExt;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, url, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: export URL FOLDER".into());
    };
    println!("{} rows", export(url, Path::new(folder), None).await?);
    Ok(())
}

/// Returns how many rows were new. Without a `style`, pages are of the kind that suits the server.
pub async fn export(url: &str, folder: &Path, style: Option<PageStyle>) -> Result<u64, BoxError> {
    let remote = RemoteSettings::from_url(url)?;
    let account = remote.user.zip(remote.password);
    let authentication =
        account.map(|(user, password)| Authentication::Basic { user, password }).unwrap_or_default();
    let database = Database::new(
        &remote.url,
        &remote.database,
        couchdb::Options { authentication, ..Default::default() },
    )?;

    fs::create_dir_all(folder).await?;
    let writer = Files { revisions: folder.join("revisions.ndjson"), checkpoint: folder.join("checkpoint") };
    let since = fs::read_to_string(&writer.checkpoint).await.map_or(Seq::start(), Seq::new);
    let page_style = style.unwrap_or(database.page_style().await);
    let options = Options { page_style, batch_docs: 1_000, ..Options::default() };
    let fetch = StreamingFetch { feed: &database, decoder: Arc::new(Verbatim), writer: &writer, options };
    Ok(fetch.run(since, |_| {}).await?.rows)
}

/// Needs no passphrase, since it decrypts nothing.
struct Verbatim;

impl Decoder for Verbatim {
    fn decode(&self, doc: RemoteDoc) -> Result<LocalDoc, BoxError> {
        doc.try_map(|_, body| Ok(Entry::Other(body.0)))
    }
}

struct Files {
    revisions: PathBuf,
    checkpoint: PathBuf,
}

#[async_trait]
impl BatchWriter for Files {
    async fn write(&self, docs: Vec<LocalDoc>) -> Result<Vec<WriteResult>, BoxError> {
        let mut lines = Vec::new();
        for doc in docs {
            let doc = doc.try_map(|_, entry| match entry {
                Entry::Other(fields) => Ok(RemoteBody(fields)),
                _ => Err("the decoder leaves every body as it is"),
            })?;
            serde_json::to_writer(&mut lines, &doc)?;
            lines.push(b'\n');
        }
        let mut file = fs::File::options().create(true).append(true).open(&self.revisions).await?;
        file.write_all(&lines).await?;
        file.flush().await?;
        file.sync_data().await?;
        Ok(Vec::new())
    }

    async fn checkpoint(&self, seq: &Seq) -> Result<(), BoxError> {
        let next = self.checkpoint.with_extension("next");
        fs::write(&next, seq.as_since()).await?;
        Ok(fs::rename(next, &self.checkpoint).await?)
    }
}
