use std::path::Path;
use std::sync::{PoisonError, RwLock};
use std::thread::{self, JoinHandle};

use testkit::{Couch, S3Server};
use tokio::sync::oneshot;

/// Tests share the real server, except those that restart it.
static TURN: RwLock<()> = RwLock::new(());

/// The one that `LIVESYNC_E2E_S3` names as `host:port/region`, or else one in memory.
pub fn s3_server() -> S3Server {
    match std::env::var("LIVESYNC_E2E_S3").ok().as_ref().and_then(|named| named.split_once('/')) {
        Some((address, region)) => S3Server::at(address, region),
        None => S3Server::in_memory().unwrap(),
    }
}

/// The server of one test.
pub struct Server {
    pub couch: Couch,
    embedded: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    _turn: Option<Box<dyn std::any::Any>>,
}

impl Server {
    pub fn new(folder: &Path, alone: bool) -> Self {
        let Ok(url) = std::env::var("LIVESYNC_E2E_URL") else {
            if cfg!(feature = "real-couchdb") && alone {
                panic!("this test needs CouchDB: run `cargo xtask e2e`");
            }
            return Self::embedded(folder);
        };
        let turn: Box<dyn std::any::Any> = if alone {
            Box::new(TURN.write().unwrap_or_else(PoisonError::into_inner))
        } else {
            Box::new(TURN.read().unwrap_or_else(PoisonError::into_inner))
        };
        Self { couch: Couch::new(&url).unwrap(), embedded: None, _turn: Some(turn) }
    }

    fn embedded(folder: &Path) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (listen, account) = ("127.0.0.1:0".parse().unwrap(), server::Account::new("admin", "password"));
        let options = server::Options { listen, account, ..server::Options::new(folder) };
        let server = runtime.block_on(server::Server::bind(options)).unwrap();
        let couch = Couch::new(&format!("http://admin:password@{}", server.local_addr())).unwrap();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || runtime.block_on(server.run(async { drop(stopped.await) })));
        Self { couch, embedded: Some((stop, thread)), _turn: None }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.embedded.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
