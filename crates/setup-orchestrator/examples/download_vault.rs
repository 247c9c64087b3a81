//! Writes the notes and attachments of a database into `FOLDER`, but not its hidden files. No file is written before the
//! whole database has arrived, and the same command resumes after a failure. Its state is in `FOLDER/.setup`.
//!
//! A file that is already there with other content is left alone and named. It only reads from the server.
//!
//! ```text
//! LIVESYNC_PASSPHRASE=... cargo run -p setup-orchestrator --example download_vault -- http://ann:secret@127.0.0.1:5984/notes FOLDER
//! ```

use std::fs;
use std::io::Write;
use std::path::{Component, Path};
use std::sync::Arc;

use async_trait::async_trait;
use codec::settings::RemoteSettings;
use codec::{Assembled, Assembler, Codec, Format, Secrets};
use couchdb::Database;
use datastructure::{DocId, Entry, Family, LocalDoc, Metadata, Namespace, RemoteDoc, Seq};
use local_store::Store;
use replicator::ControlDocs;
use replicator::ports::CouchDb;
use setup_orchestrator::ports::{BoxError, SetupState, Steps};
use setup_orchestrator::{Choices, FetchMethod, PAUSE_FILE, Setup, Suspension};
use streaming_fetch::ports::{BatchWriter, Decoder, WriteResult};
use streaming_fetch::{Options, StreamingFetch};

/// The store's databases: one for the state of the setup, and one for the fetched documents and their checkpoint.
const STATE: &str = "state";
const FETCHED: &str = "fetched";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, url, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: download_vault URL FOLDER".into());
    };
    let passphrase = std::env::var("LIVESYNC_PASSPHRASE").ok().map(Into::into);
    let secrets = Secrets { passphrase, id_key: None };
    let report = download(url, secrets, Path::new(folder)).await?;
    report.differing.iter().for_each(|path| println!("{path:?} differs, and was left alone"));
    println!("wrote {} files", report.written);
    Ok(())
}

/// What the scan did.
#[derive(Debug, Default, PartialEq)]
pub struct Report {
    /// How many files it wrote.
    pub written: usize,
    /// The files that were there with other content.
    pub differing: Vec<String>,
}

/// Runs a setup, or resumes the one that did not finish.
pub async fn download(url: &str, secrets: Secrets, folder: &Path) -> Result<Report, BoxError> {
    let device = Device {
        database: Database::new(RemoteSettings::from_url(url)?, couchdb::Options::default())?,
        secrets,
        folder,
        store: Store::open(&folder.join(".setup"))?,
    };
    Ok(Setup { state: &device }.run(&device, None).await?)
}

struct Device<'a> {
    database: Database,
    secrets: Secrets,
    folder: &'a Path,
    store: Store,
}

impl SetupState for Device<'_> {
    fn is_paused(&self) -> Result<bool, BoxError> {
        Ok(self.folder.join(PAUSE_FILE).try_exists()?)
    }

    fn flag(&self) -> Result<bool, BoxError> {
        Ok(self.get(STATE, "unfinished")?.is_some())
    }

    fn set_flag(&self, up: bool) -> Result<(), BoxError> {
        self.set(STATE, "unfinished", up.then(|| "yes".into()))
    }

    fn choices(&self) -> Result<Option<Choices>, BoxError> {
        Ok(self.get(STATE, "choices")?.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    fn set_choices(&self, choices: Option<Choices>) -> Result<(), BoxError> {
        self.set(STATE, "choices", choices.as_ref().map(serde_json::to_string).transpose()?)
    }

    /// This program neither watches the folder nor writes to it outside the scan, so it has nothing to suspend.
    fn suspend(&self, _: Suspension) {}
}

#[async_trait]
impl Steps for Device<'_> {
    type Report = Report;

    async fn fetch(&self, _: FetchMethod) -> Result<(), BoxError> {
        // A checkpoint is valid only in the database that gave it. The `rebuilder` crate also adds retries.
        let control = ControlDocs::read(&self.database).await?;
        let remote = Some(serde_json::json!(control.identity()).to_string());
        if self.get(FETCHED, "remote")? != remote {
            self.store.delete(FETCHED)?;
            self.set(FETCHED, "remote", remote)?;
        }
        let since = self.get(FETCHED, "checkpoint")?.map_or_else(Seq::start, Seq::new);
        let decoder = Arc::new(Decrypt(control.codec(self.secrets.clone(), &Format::default())?));
        let options = Options { page_style: self.database.page_style().await, ..Options::default() };
        StreamingFetch { feed: &self.database, decoder, writer: self, options }.run(since, |_| {}).await?;
        Ok(())
    }

    /// It follows the default choices, which keep whatever the folder has.
    async fn scan(&self, _: Choices) -> Result<Report, BoxError> {
        let (fetched, mut report) = (self.store.database(FETCHED)?, Report::default());
        for document in fetched.documents("") {
            let (id, _) = document?;
            if id.family() == Family::Metadata(Namespace::Vault)
                && let Some(Entry::File(file)) = self.winner(&id)?
                && !file.deleted
            {
                self.write_file(&file, &mut report).map_err(|error| format!("{:?}: {error}", file.path))?;
            }
        }
        Ok(report)
    }

    async fn finalise(&self) -> Result<(), BoxError> {
        self.store.delete(FETCHED)?;
        Ok(self.store.compact(|_| 0)?)
    }
}

#[async_trait]
impl BatchWriter for Device<'_> {
    async fn write(&self, docs: Vec<LocalDoc>) -> Result<Vec<WriteResult>, BoxError> {
        let docs = docs.into_iter().map(|doc| doc.try_map(|_, entry| serde_json::to_vec(&entry)));
        self.store.database(FETCHED)?.put(&docs.collect::<Result<Vec<_>, _>>()?)?;
        Ok(Vec::new())
    }

    async fn checkpoint(&self, seq: &Seq) -> Result<(), BoxError> {
        self.set(FETCHED, "checkpoint", Some(seq.as_since().to_owned()))
    }
}

impl Device<'_> {
    fn get(&self, database: &str, name: &str) -> Result<Option<String>, BoxError> {
        Ok(self.store.database(database)?.local(name)?.map(String::from_utf8).transpose()?)
    }

    /// The store keeps writes in order, so this flush also makes every earlier document durable.
    fn set(&self, database: &str, name: &str, value: Option<String>) -> Result<(), BoxError> {
        self.store.database(database)?.set_local(name, value.as_deref().map(str::as_bytes))?;
        Ok(self.store.flush()?)
    }

    fn winner(&self, id: &DocId) -> Result<Option<Entry>, BoxError> {
        let fetched = self.store.database(FETCHED)?;
        let tree = fetched.get(id)?.unwrap_or_default().tree;
        let json = tree.live_leaves().first().map(|winner| fetched.body(id, winner)).transpose()?.flatten();
        Ok(json.map(|json| serde_json::from_slice(&json)).transpose()?)
    }

    fn content(&self, file: &Metadata) -> Result<Vec<u8>, BoxError> {
        let (mut assembler, mut content) = (Assembler::new(file), Vec::new());
        // Old writers kept some pieces inside the metadata.
        codec::inline_pieces(file).into_iter().try_for_each(|piece| assembler.push(piece, &mut content))?;
        for id in &file.children {
            match (file.eden.get(id), self.winner(&id.clone().into())?) {
                (Some(piece), _) => assembler.push(&piece.data, &mut content)?,
                (None, Some(Entry::Chunk(chunk))) => assembler.push(&chunk.data, &mut content)?,
                (None, _) => return Err(format!("the database does not have chunk {id}").into()),
            }
        }
        Ok(if assembler.finish()? == Assembled::LacksBom { [codec::BOM, &content].concat() } else { content })
    }

    fn write_file(&self, file: &Metadata, report: &mut Report) -> Result<(), BoxError> {
        // The path comes from the server. It must not lead out of the folder, or into `.setup` or `.git`.
        let path = file.vault_path()?;
        let is_plain =
            |part| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b"."));
        if !Path::new(path.as_str()).components().all(is_plain) {
            return Err("this is not the path of an ordinary file".into());
        }
        let (target, content) = (self.folder.join(path.as_str()), self.content(file)?);
        if target.try_exists()? {
            report.differing.extend((fs::read(target)? != content).then(|| path.to_string()));
            return Ok(());
        }
        let mut staged = tempfile::NamedTempFile::new_in(self.folder.join(".setup"))?;
        staged.write_all(&content)?;
        staged.as_file().sync_all()?;
        fs::create_dir_all(target.parent().unwrap_or(self.folder))?;
        staged.persist_noclobber(target)?;
        report.written += 1;
        Ok(())
    }
}

struct Decrypt(Codec);

impl Decoder for Decrypt {
    fn decode(&self, doc: RemoteDoc) -> Result<LocalDoc, BoxError> {
        Ok(self.0.decode(doc)?)
    }
}
