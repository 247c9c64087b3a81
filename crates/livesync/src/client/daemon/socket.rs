//! Requests from other processes: one JSON line in, then lines of progress and one of outcome back.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use interprocess::local_socket::tokio::prelude::*;
use interprocess::local_socket::tokio::{Listener, Stream};
use interprocess::local_socket::{GenericFilePath, ListenerOptions};
use reconciler::Progress;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::watch;
use tokio::task::JoinSet;
use vault_fs::{STATE_DIR, platform, private};

use super::{SettingsState, settings_state};
use crate::client::{Client, Request};
use crate::{Error, ErrorKind, Observer};

const NAME: &str = "daemon.sock";
const REQUEST_BYTES: u64 = 1 << 20;
/// How long to go on asking a daemon that has gone, since it may only be opening the vault afresh.
const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
enum Reply {
    /// Until this is sent, nothing of the request has been done, so it is safe to ask again.
    Begun,
    Progress(Progress),
    Done(Value),
    Failed {
        kind: ErrorKind,
        message: String,
    },
}

/// The daemon's end. It lies in a folder that only the owner can enter, which is the state folder if that can be.
pub(crate) struct Socket {
    listener: Listener,
    _address: platform::SocketAddress,
}

impl Socket {
    /// The caller holds the store's lock, so any socket that is there belongs to a daemon that has died.
    pub fn bind(root: &Path) -> Result<Self, Error> {
        let dir = root.join(STATE_DIR);
        let mut bound = match private::is_possible_in(&dir) {
            true => Self::bind_in(&dir, NAME),
            false => Err(io::Error::other("this file system cannot keep other accounts out")),
        };
        for other in private::runtime_dirs() {
            bound = bound.or_else(|_| {
                private::create_dir(&other)?;
                Self::bind_in(&other, &name_elsewhere(root)?)
            });
        }
        bound.map_err(Error::at(&dir.join(NAME)))
    }

    fn bind_in(dir: &Path, name: &str) -> io::Result<Self> {
        platform::make_private(dir)?;
        let _ = std::fs::remove_file(dir.join(name));
        let address = platform::socket_address(dir, name)?;
        let listener = ListenerOptions::new()
            .name(address.path.as_path().to_fs_name::<GenericFilePath>()?)
            .create_tokio()?;
        if address.path.exists() {
            platform::make_private(&address.path)?;
        }
        Ok(Self { listener, _address: address })
    }

    /// Serves requests until it is dropped, which cancels those under way.
    pub async fn serve(&self, client: &Arc<Client>, opened_with: &SettingsState) -> std::convert::Infallible {
        let mut requests = JoinSet::new();
        loop {
            match self.listener.accept().await {
                Ok(stream) => drop(requests.spawn(answer(stream, client.clone(), opened_with.clone()))),
                Err(error) => {
                    tracing::warn!("could not accept a request: {error}");
                    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                }
            }
            while requests.try_join_next().is_some() {}
        }
    }
}

async fn answer(stream: Stream, client: Arc<Client>, opened_with: SettingsState) -> io::Result<()> {
    let mut line = String::new();
    if BufReader::new((&stream).take(REQUEST_BYTES)).read_line(&mut line).await? == 0 {
        return Ok(());
    }
    let request = serde_json::from_str(&line).map_err(|_| other_release());
    // Under settings that have changed, the daemon is about to drop this connection and open the vault afresh.
    let is_outdated = |now: SettingsState| now[0].is_some() && now != opened_with;
    while !matches!(request, Ok(Request::StatusRequest(_))) && is_outdated(settings_state(&client.root)) {
        tokio::time::sleep(RETRY).await;
    }
    send(&stream, &Reply::Begun).await?;
    let (sender, mut progress) = watch::channel(None);
    let observer: Observer = Arc::new(move |latest| _ = sender.send(Some(latest)));
    let mut serving = std::pin::pin!(async { client.serve(request?, &observer).await });
    let outcome = loop {
        tokio::select! {
            outcome = &mut serving => break outcome,
            Ok(()) = progress.changed() => {
                let latest = *progress.borrow();
                // A request whose sender has gone is finished all the same.
                let _ = send(&stream, &latest.map(Reply::Progress)).await;
            }
        }
    };
    send(
        &stream,
        &outcome.map_or_else(
            |error| Reply::Failed { kind: error.kind(), message: error.describe() },
            Reply::Done,
        ),
    )
    .await
}

pub(crate) async fn connect(root: &Path) -> io::Result<Stream> {
    let mut stream = connect_in(&root.join(STATE_DIR), NAME).await;
    for other in private::runtime_dirs() {
        if stream.is_err()
            && let Ok(found) = connect_in(&other, &name_elsewhere(root)?).await
        {
            stream = Ok(found);
        }
    }
    stream
}

async fn connect_in(dir: &Path, name: &str) -> io::Result<Stream> {
    let address = platform::socket_address(dir, name)?;
    Stream::connect(address.path.as_path().to_fs_name::<GenericFilePath>()?).await
}

/// The socket's name in a folder that all of the user's vaults share.
fn name_elsewhere(root: &Path) -> io::Result<String> {
    let digest =
        ring::digest::digest(&ring::digest::SHA256, root.canonicalize()?.as_os_str().as_encoded_bytes());
    Ok(digest
        .as_ref()
        .iter()
        .take(12)
        .map(|byte| format!("{byte:02x}"))
        .chain([".sock".to_owned()])
        .collect())
}

pub(crate) async fn ask(root: &Path, request: &Request, observer: &Observer) -> Result<Value, Error> {
    let (mut has_begun, mut gone_since) = (false, None);
    loop {
        match ask_once(root, request, observer, &mut has_begun).await {
            Ok(outcome) => return outcome,
            Err(_) if !has_begun && gone_since.get_or_insert_with(Instant::now).elapsed() < TIMEOUT => {
                tokio::time::sleep(RETRY).await
            }
            Err(_) => {
                let message = "the daemon stopped before it answered".to_owned();
                return Err(Error::Relayed { kind: ErrorKind::Other, message });
            }
        }
    }
}

/// The outer error is that of the connection.
async fn ask_once(
    root: &Path,
    request: &Request,
    observer: &Observer,
    has_begun: &mut bool,
) -> io::Result<Result<Value, Error>> {
    let stream = connect(root).await?;
    send(&stream, request).await?;
    let mut lines = BufReader::new(&stream).lines();
    loop {
        let line = lines.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
        *has_begun = true;
        match serde_json::from_str(&line) {
            Ok(Reply::Begun) => {}
            Ok(Reply::Progress(progress)) => observer(progress),
            Ok(Reply::Done(answer)) => return Ok(Ok(answer)),
            Ok(Reply::Failed { kind, message }) => return Ok(Err(Error::Relayed { kind, message })),
            Err(_) => return Ok(Err(other_release())),
        }
    }
}

async fn send(mut stream: &Stream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line).await
}

pub(crate) fn other_release() -> Error {
    Error::Relayed {
        kind: ErrorKind::Other,
        message: "the running daemon is another release; restart it".to_owned(),
    }
}
