//! Receiving a request's body: in memory while there is room, and otherwise in a nameless file.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use hyper::header::CONTENT_ENCODING;
use tokio::io::AsyncWriteExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::request::Request;
use super::{Refusal, Result};

/// The memory that all bodies share.
const SHARED_BYTES: usize = 24 << 20;
/// The largest body that is parsed in one piece.
const WHOLE_BYTES: u64 = 8 << 20;

pub struct Uploads {
    dir: Arc<Path>,
    idle: Duration,
    memory: Arc<Semaphore>,
}

/// A body as it was sent. Its methods block.
pub struct Upload {
    content: Content,
    is_gzip: bool,
    limit: u64,
    dir: Arc<Path>,
    _memory: Option<OwnedSemaphorePermit>,
}

pub enum Content {
    Memory(Vec<u8>),
    File(File),
}

impl Uploads {
    pub fn new(dir: PathBuf, idle: Duration) -> Self {
        Self { dir: dir.into(), idle, memory: Arc::new(Semaphore::new(SHARED_BYTES)) }
    }

    pub async fn receive(&self, request: &mut Request, limit: u64) -> Result<Upload> {
        let is_gzip = match request.header(CONTENT_ENCODING).to_ascii_lowercase().as_str() {
            "" | "identity" => false,
            "gzip" => true,
            _ => {
                let reason = "Content-Encoding must be gzip or identity";
                return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "bad_content_type", reason));
            }
        };
        let body = request.body.take().ok_or_else(|| Refusal::internal("a body was read twice"))?;
        let announced = body.size_hint().exact();
        let mut body = Frames { body, idle: self.idle, received: 0, limit };
        if announced.is_some_and(|length| length > limit) {
            return Err(body.refuse().await);
        }
        let length = announced.filter(|length| *length <= WHOLE_BYTES);
        let memory = length.and_then(|length| self.memory.clone().try_acquire_many_owned(length as u32).ok());
        let content = if let Some(memory) = &memory {
            let mut bytes = Vec::with_capacity(memory.num_permits());
            while let Some(frame) = body.next().await? {
                bytes.extend_from_slice(&frame);
            }
            Content::Memory(bytes)
        } else {
            let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(&self.dir)?);
            while let Some(frame) = body.next().await? {
                file.write_all(&frame).await?;
            }
            file.flush().await?;
            Content::File(file.into_std().await)
        };
        Ok(Upload { content, is_gzip, limit, dir: self.dir.clone(), _memory: memory })
    }
}

impl Upload {
    /// The decompressed body: in memory unless it is large.
    pub fn into_content(self) -> Result<Content> {
        let mut file = match self.content {
            Content::Memory(bytes) if self.is_gzip => gunzip(&bytes[..], self.limit, &self.dir)?,
            Content::Memory(bytes) => return Ok(Content::Memory(bytes)),
            Content::File(mut file) if self.is_gzip => {
                file.rewind()?;
                gunzip(BufReader::new(file), self.limit, &self.dir)?
            }
            Content::File(file) => file,
        };
        file.rewind()?;
        Ok(if file.metadata()?.len() > WHOLE_BYTES {
            Content::File(file)
        } else {
            Content::Memory(read_all(file)?)
        })
    }

    pub fn into_bytes(self) -> Result<Vec<u8>> {
        match self.into_content()? {
            Content::Memory(bytes) => Ok(bytes),
            Content::File(file) => Ok(read_all(file)?),
        }
    }
}

fn read_all(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map(|_| bytes)
}

fn gunzip(compressed: impl io::BufRead, limit: u64, dir: &Path) -> Result<File> {
    let mut file = tempfile::tempfile_in(dir)?;
    match io::copy(&mut MultiGzDecoder::new(compressed).take(limit.saturating_add(1)), &mut file) {
        Ok(length) if length > limit => Err(Refusal::too_large(limit)),
        Ok(_) => Ok(file),
        Err(error) => Err(match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::InvalidData | ErrorKind::UnexpectedEof => {
                Refusal::bad_request("The body is not valid gzip.")
            }
            _ => error.into(),
        }),
    }
}

struct Frames {
    body: Incoming,
    idle: Duration,
    received: u64,
    limit: u64,
}

impl Frames {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        let Ok(frame) = tokio::time::timeout(self.idle, self.body.frame()).await else {
            return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "timeout", "The body stopped arriving."));
        };
        let frame = frame.transpose().map_err(|_| Refusal::bad_request("The body was cut short."))?;
        let bytes = frame.map(|frame| frame.into_data().unwrap_or_default());
        self.received += bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
        if self.received > self.limit { Err(self.refuse().await) } else { Ok(bytes) }
    }

    /// Drains the body for a moment first: a client that is cut off while sending sees a reset, not the answer.
    async fn refuse(&mut self) -> Refusal {
        let drain = async { while let Some(Ok(_)) = self.body.frame().await {} };
        let _ = tokio::time::timeout(Duration::from_secs(1), drain).await;
        Refusal::too_large(self.limit)
    }
}
