//! Prints one file of a vault. It fetches only the chunks that the store in the folder `CACHE` lacks, and keeps them
//! there, decrypted. A database with an id key also needs `LIVESYNC_ID_KEY`.
//!
//! ```text
//! LIVESYNC_PASSPHRASE=... cargo run -p chunk-delivery --example print_note -- http://ann:secret@127.0.0.1:5984/notes PATH CACHE
//! ```

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use chunk_delivery::ports::{BoxError, ChunkStore, Fetched, RemoteSource, Verdict};
use chunk_delivery::{Activity, ChunkDelivery, Config, Outcome, ReadOptions};
use codec::settings::RemoteSettings;
use codec::{Assembled, Assembler, Codec, Format, IdKey, Secrets};
use couchdb::Database;
use datastructure::{Chunk, ChunkId, DocId, Document, Entry, Metadata, RemoteDoc, VaultPath};
use local_store::Store;
use replicator::ControlDocs;
use replicator::ports::{Central, CouchDb, Wanted};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, url, path, cache] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: print_note URL PATH CACHE".into());
    };
    let passphrase = std::env::var("LIVESYNC_PASSPHRASE").ok().map(Into::into);
    let id_key = std::env::var("LIVESYNC_ID_KEY").ok().map(|key| IdKey::from_input(&key)).transpose()?;
    let content = read(url, Secrets { passphrase, id_key }, path, Path::new(cache)).await?;
    Ok(std::io::stdout().write_all(&content)?)
}

/// The content of the winning revision of the file at `path`.
pub async fn read(url: &str, secrets: Secrets, path: &str, cache: &Path) -> Result<Vec<u8>, BoxError> {
    let database = Database::new(RemoteSettings::from_url(url)?, couchdb::Options::default())?;
    let codec = ControlDocs::read(&database).await?.codec(secrets, &Format::default())?;
    let server = Arc::new(Server { database, codec });
    let file = server.metadata(path).await?;

    let cache = Cache(Store::open(cache)?.database("chunks")?);
    let config = Config { batch_size: 50, ..Config::default() };
    let delivery = ChunkDelivery::new(Arc::new(cache), Some(server), Activity::default(), config);
    let ids: Vec<_> = file.chunks().cloned().collect();
    let mut chunks = HashMap::new();
    for (id, outcome) in ids.iter().zip(delivery.read(&ids, ReadOptions::default()).await) {
        match outcome {
            Outcome::Found(chunk) => chunks.insert(id, chunk),
            Outcome::Absent => return Err(format!("the server does not have chunk {id}").into()),
            Outcome::Invalid(cause) => return Err(format!("chunk {id} is unusable: {cause}").into()),
            Outcome::Unavailable(reason) => return Err(reason.into()),
        };
    }

    // Old writers kept some pieces inside the metadata.
    let piece = |id| file.eden.get(id).map_or_else(|| chunks[id].data.as_str(), |piece| &piece.data);
    let (mut assembler, mut content) = (Assembler::new(&file), Vec::new());
    for piece in codec::inline_pieces(&file).into_iter().chain(file.children.iter().map(piece)) {
        assembler.push(piece, &mut content)?;
    }
    Ok(if assembler.finish()? == Assembled::LacksBom { [codec::BOM, &content].concat() } else { content })
}

struct Server {
    database: Database,
    codec: Codec,
}

impl Server {
    async fn metadata(&self, path: &str) -> Result<Metadata, BoxError> {
        for id in self.codec.doc_id_candidates(&VaultPath::new(path)?.prefixed()) {
            if let Some(winner) = self.database.get(id.as_str()).await?
                && let Entry::File(file) = self.codec.decode(serde_json::from_value(winner.into())?)?.body
                && !file.deleted
            {
                return Ok(file);
            }
        }
        Err("there is no such file, or the passphrase or the id key is wrong".into())
    }

    fn judge(&self, id: &ChunkId, leaf: RemoteDoc) -> Verdict {
        match self.codec.decode(leaf) {
            // Without this check, a server could swap one encrypted chunk for another.
            Ok(Document { history, body: Entry::Chunk(chunk), .. })
                if self.codec.chunk_matches(id, &chunk) =>
            {
                Verdict::Found { history, chunk }
            }
            Ok(_) => Verdict::Invalid("its content does not match its id".into()),
            Err(error) => Verdict::Invalid(error.into()),
        }
    }
}

#[async_trait]
impl RemoteSource for Server {
    async fn fetch(&self, ids: &[ChunkId]) -> Result<Vec<Verdict>, BoxError> {
        let wanted: Vec<_> = ids.iter().map(|id| (id.clone().into(), Wanted::Leaves)).collect();
        let leaves = self.database.fetch(&wanted, true).await?.into_iter().filter(|leaf| !leaf.tombstone);
        let mut live: HashMap<ChunkId, _> = leaves.map(|leaf| (leaf.id.clone().into(), leaf)).collect();
        Ok(ids
            .iter()
            .map(|id| live.remove(id).map_or(Verdict::Absent, |leaf| self.judge(id, leaf)))
            .collect())
    }
}

struct Cache(Arc<local_store::Database>);

impl Cache {
    fn chunk(&self, id: DocId) -> Result<Option<Arc<Chunk>>, BoxError> {
        let tree = self.0.get(&id)?.unwrap_or_default().tree;
        let body = tree.winner().map(|winner| self.0.body(&id, winner)).transpose()?.flatten();
        Ok(body.map(String::from_utf8).transpose()?.map(|data| Arc::new(Chunk { data })))
    }
}

#[async_trait]
impl ChunkStore for Cache {
    async fn read(&self, ids: &[ChunkId]) -> Result<Vec<Option<Arc<Chunk>>>, BoxError> {
        ids.iter().map(|id| self.chunk(id.clone().into())).collect()
    }

    async fn persist(&self, chunks: &[Fetched]) -> Result<(), BoxError> {
        let docs = chunks.iter().map(|Fetched { id, history, chunk }| Document {
            id: id.clone().into(),
            history: history.clone(),
            tombstone: false,
            body: &chunk.data,
        });
        Ok(self.0.put(&docs.collect::<Vec<_>>())?)
    }
}
