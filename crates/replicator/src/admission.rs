//! Becoming a member: of a database that exists, or of a new one.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use codec::{Codec, Format, IdKey, Secrets};
use datastructure::{DocId, Document, Entry, History, SyncParameters, VersionInfo};
use secrecy::ExposeSecret;

use crate::control::{PROTOCOL_VERSION, declares, get, of_type, put};
use crate::membership::random;
use crate::milestone::NodeEntry;
use crate::task::blocking;
use crate::{
    Central, ControlDocs, Device, Error, LockChange, Membership, Refusal, Remote, RemoteError,
    adapt_milestone, fingerprint,
};

const WITHOUT_FEATURES: u64 = 12;
const WITH_FEATURES: u64 = 13;
const DECLARE_ATTEMPTS: usize = 4;

/// A database that this device may join.
pub struct VerifiedRemote {
    /// What to remember of it.
    pub membership: Membership,
    /// Its control documents.
    pub control: ControlDocs,
    /// The secrets that open it, with the id key if that could be derived from the passphrase.
    pub secrets: Secrets,
    /// A codec whose keys are already derived.
    pub codec: Arc<Codec>,
}

/// Learns an existing database's settings and proves the secrets against it, without writing anything.
///
/// `expected` is the format that the user's own settings give. It serves if the database publishes none.
pub async fn verify(
    remote: &dyn Remote,
    mut secrets: Secrets,
    expected: &Format,
) -> Result<VerifiedRemote, Error> {
    let (control, sample) = tokio::try_join!(remote.control_docs(), remote.sample())?;
    let fallback =
        if control.preferred().is_some() { expected.clone() } else { sample.infer(expected.clone()) };
    let format = control.judge(&fallback)?;
    if expected.encrypt && !format.encrypt {
        // Following the server here would send in clear what the user believes to be encrypted.
        return Err(Refusal::Incompatible("encrypt").into());
    }
    let identity = control.identity();
    if format.encrypt && identity.salt.is_none() && sample.needs_salt() {
        return Err(if control.info.is_bucket { Refusal::NoSaltObject } else { Refusal::SaltLost }.into());
    }
    blocking(move || {
        let open = |secrets: &Secrets| {
            let codec = control.codec(secrets.clone(), &format)?;
            let by_peer = sample.greeting.as_ref().map(|greeting| greeting.prove(secrets));
            by_peer.unwrap_or_else(|| sample.prove(&codec)).map(|is_proved| (codec, is_proved))
        };
        let (mut codec, mut is_proved) = open(&secrets)?;
        if !codec.can_derive_ids() {
            // The plug-in offers the passphrase as the source of the id key.
            let id_key =
                secrets.passphrase.as_ref().and_then(|source| IdKey::from_input(source.expose_secret()).ok());
            let guess = Secrets { id_key, ..secrets.clone() };
            if let Ok((keyed, true)) = open(&guess) {
                (codec, is_proved, secrets) = (keyed, true, guess);
            }
        }
        let proof = is_proved.then(|| fingerprint(&secrets, identity.salt.as_deref()));
        let membership = Membership::new(identity, format, proof);
        Ok(VerifiedRemote { membership, control, secrets, codec: Arc::new(codec) })
    })
    .await
}

/// Makes an empty database a LiveSync database, with `device` as its first member. It finishes what an interrupted
/// call by the same device began.
pub async fn establish(
    central: &dyn Central,
    device: &Device,
    format: &Format,
    secrets: Secrets,
    lock: LockChange,
    now_ms: i64,
) -> Result<VerifiedRemote, Error> {
    let unsalted = Codec::new(format.clone(), secrets.clone(), None).map_err(Refusal::from)?;
    let control = ControlDocs::read(central).await?;
    if !control.is_free_for(&device.node) {
        return Err(Refusal::NotEmpty.into());
    }
    let is_bucket = control.info.is_bucket;
    // A pack hides every name already. Official peers in a bucket claim that this is off, and stop at a mismatch.
    let encrypt_internal_metadata = format.encrypt_internal_metadata && !is_bucket;
    let format = &Format { encrypt_internal_metadata, ..format.clone() };
    let entry = NodeEntry { device, format, now_ms };
    if is_bucket {
        // An official peer that finds no salt makes one, so ours comes first.
        ensure_salt(central).await?;
        let mut milestone = control.milestone.unwrap_or_else(|| entry.first_milestone());
        entry.enter(&mut milestone, &control.info);
        adapt_milestone(&mut milestone, &unsalted, true);
        // A write whose answer was lost is declined when it is repeated, so only reading back elects the initialiser.
        put(central, DocId::MILESTONE, &milestone).await?;
        if !ControlDocs::read(central).await?.is_free_for(&device.node) {
            return Err(Error::Raced("milestone"));
        }
    } else if control.version.is_none() && !put(central, DocId::VERSION, &version_info(format)).await? {
        // Creating a document is atomic, which writing a `_local` one is not: this elects the one initialiser.
        return Err(Error::Raced("version document"));
    }
    entry.write(central, Some(lock)).await?;
    let salt = ensure_salt(central).await?;

    let codec = Arc::new(Codec::new(format.clone(), secrets.clone(), Some(&salt)).map_err(Refusal::from)?);
    if format.encrypt || (format.nfc && is_bucket) {
        // Later devices can prove their passphrase on this, even before there is a file. A bucket declares NFC with it.
        let mut body = of_type("syncinfo");
        body.insert("data".to_owned(), STANDARD.encode(random::<24>()?).into());
        let (id, history) = (DocId::new(DocId::SYNC_INFO), History::root([1; 16]));
        let probe = codec.encode(Document { id, history, tombstone: false, body: Entry::Other(body) })?;
        if let Some(rejection) = central.import(vec![probe], &codec).await?.pop() {
            return Err(RemoteError::Denied(rejection.reason).into());
        }
    }
    let control = ControlDocs::read(central).await?;
    let identity = control.identity();
    if identity.salt.as_ref() != Some(&salt) {
        return Err(Error::Raced("salt"));
    }
    let proof = Some(fingerprint(&secrets, Some(&salt)));
    Ok(VerifiedRemote {
        membership: Membership::new(identity, format.clone(), proof),
        control,
        secrets,
        codec,
    })
}

impl ControlDocs {
    /// Whether the database is empty, or holds only what `node` wrote in [`establish`].
    pub fn is_free_for(&self, node: &str) -> bool {
        let control_documents = match &self.milestone {
            Some(milestone) if milestone.accepted_nodes == [node] => {
                if self.info.is_bucket {
                    0
                } else {
                    2
                }
            }
            Some(_) => return false,
            None => u64::from(self.version.is_some()),
        };
        self.info.documents <= control_documents
    }
}

/// A random salt, as the sync parameters spell it.
pub fn new_salt() -> Result<String, Error> {
    Ok(STANDARD.encode(random::<32>()?))
}

/// The database's salt, which is created if there is none. The caller knows that no data needs an older one.
pub(crate) async fn ensure_salt(central: &dyn Central) -> Result<String, Error> {
    restore_salt(central, &new_salt()?).await
}

/// The database's salt, which becomes `salt` if there is none.
pub(crate) async fn restore_salt(central: &dyn Central, salt: &str) -> Result<String, Error> {
    let read = || get::<SyncParameters>(central, DocId::SYNC_PARAMETERS);
    let mut parameters = read().await?.unwrap_or_default();
    if parameters.salt.is_empty() {
        parameters.salt = salt.to_owned();
        parameters.protocol_version = PROTOCOL_VERSION;
        parameters.unknown.extend(of_type("sync-parameters"));
        put(central, DocId::SYNC_PARAMETERS, &parameters).await?;
        parameters = read().await?.filter(|read| !read.salt.is_empty()).ok_or(Error::Raced("salt"))?;
    }
    Ok(parameters.salt)
}

/// Lists in the version document every feature that `format` writes.
pub(crate) async fn declare(
    central: &dyn Central,
    control: &ControlDocs,
    format: &Format,
) -> Result<(), Error> {
    let mut version = control.version_info()?;
    for _ in 0..DECLARE_ATTEMPTS {
        let Some(wanted) = version.as_mut() else { return Ok(()) };
        if !add_features(wanted, format) || put(central, DocId::VERSION, wanted).await? {
            return Ok(());
        }
        version = ControlDocs::read(central).await?.version_info()?;
    }
    Err(Error::Raced("version document"))
}

/// The version document of a new database.
pub(crate) fn version_info(format: &Format) -> VersionInfo {
    let mut version =
        VersionInfo { version: WITHOUT_FEATURES, used_features: None, unknown: of_type("versioninfo") };
    add_features(&mut version, format);
    version
}

fn add_features(version: &mut VersionInfo, format: &Format) -> bool {
    let missing: Vec<_> =
        format.features().into_iter().filter(|feature| !declares(version, feature)).collect();
    if !missing.is_empty() {
        version.version = WITH_FEATURES;
        version.used_features.get_or_insert_default().extend(missing.iter().map(|name| name.to_string()));
    }
    !missing.is_empty()
}
