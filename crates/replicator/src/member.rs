use std::sync::{Arc, LazyLock};

use codec::{Codec, Format, Secrets};
use parking_lot::Mutex;

use crate::ports::Replica;
use crate::{Device, Error, Membership, Refusal};

/// This device's side of a database: its replica, its name and its keys.
pub struct Member {
    /// The local database.
    pub replica: Arc<dyn Replica>,
    options: Mutex<PeerOptions>,
    /// A codec outlives its session. It is kept with its salt.
    codec: Mutex<Option<(Option<String>, Arc<Codec>)>>,
}

/// Who a [`Peer`](crate::Peer) is.
#[derive(Clone)]
pub struct PeerOptions {
    /// How it appears to the others.
    pub device: Device,
    /// What opens the database.
    pub secrets: Secrets,
    /// Whether the replica holds every chunk, or chunks are fetched on demand.
    pub all_chunks: bool,
    /// See [`Codec::accepting_unencrypted`].
    pub accepts_unencrypted: bool,
}

impl Member {
    pub(crate) fn new(replica: Arc<dyn Replica>, options: PeerOptions) -> Self {
        Self { replica, options: options.into(), codec: Mutex::default() }
    }

    /// Who it is now.
    pub fn options(&self) -> PeerOptions {
        self.options.lock().clone()
    }

    /// What it remembers of the database, or a refusal if it has not joined.
    pub fn membership(&self) -> Result<Membership, Error> {
        Ok(self.replica.membership()?.ok_or(Refusal::NotJoined)?)
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut PeerOptions)) {
        let mut codec = self.codec.lock();
        change(&mut self.options.lock());
        *codec = None;
    }

    pub(crate) fn codec(
        &self,
        Membership { identity, format, .. }: &Membership,
    ) -> Result<Arc<Codec>, Error> {
        let mut cached = self.codec.lock();
        match &*cached {
            Some((salt, codec)) if *salt == identity.salt && codec.format() == format => Ok(codec.clone()),
            _ => {
                let PeerOptions { secrets, accepts_unencrypted, .. } = self.options();
                let codec = Codec::new(format.clone(), secrets, identity.salt.as_deref());
                let codec = codec.map_err(Refusal::from)?.accepting_unencrypted(accepts_unencrypted);
                Ok(cached.insert((identity.salt.clone(), Arc::new(codec))).1.clone())
            }
        }
    }
}

/// Inside a pack and between peers, no document is encrypted or compressed, whatever the format says.
pub(crate) static CLEAR: LazyLock<Codec> = LazyLock::new(|| {
    Codec::new(Format::default(), Secrets::default(), None).expect("a clear format needs no secret")
});
