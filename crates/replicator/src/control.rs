//! Reading a database's control documents, and judging them.

use codec::{Codec, Format, Secrets, judge_version};
use datastructure::{ChunkVersions, DocId, Fields, Milestone, SyncParameters, VersionInfo, feature};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::bucket::milestone::claims_nfc;
use crate::milestone::chunk_versions;
use crate::ports::DatabaseInfo;
use crate::{Central, Identity, Refusal, RemoteError};

pub(crate) const PROTOCOL_VERSION: u64 = 2;

/// A database's control documents, read in one round trip.
#[derive(Clone, Debug, Default)]
pub struct ControlDocs {
    /// What the database says of itself.
    pub info: DatabaseInfo,
    /// The version document, not yet judged.
    pub version: Option<Fields>,
    /// The protocol version and the salt.
    pub parameters: Option<SyncParameters>,
    /// The lock, the devices and the shared settings.
    pub milestone: Option<Milestone>,
}

impl ControlDocs {
    /// Reads them. It writes nothing.
    pub async fn read(central: &dyn Central) -> Result<Self, RemoteError> {
        let (mut info, version, parameters, milestone) = tokio::try_join!(
            central.info(),
            central.get(DocId::VERSION),
            get(central, DocId::SYNC_PARAMETERS),
            get(central, DocId::MILESTONE),
        )?;
        // Until a database has been set up, its count of documents decides whether it is empty.
        if info.documents > 0 && (Option::is_none(&milestone) || Option::is_none(&parameters)) {
            info.documents = info.documents.saturating_sub(central.own_documents().await?);
        }
        Ok(Self { info, version, parameters, milestone })
    }

    /// Which database this is.
    pub fn identity(&self) -> Identity {
        Identity {
            salt: self
                .parameters
                .as_ref()
                .map(|parameters| parameters.salt.clone())
                .filter(|salt| !salt.is_empty()),
            created: self.milestone.as_ref().map(|milestone| milestone.created),
            started: self.info.started.clone(),
        }
    }

    /// Whether the lock keeps this device from writing.
    pub fn locks_out(&self, node: &str) -> bool {
        self.milestone.as_ref().is_some_and(|milestone| milestone.locks_out(node))
    }

    /// The settings that every device must follow, once a device has supplied them.
    pub fn preferred(&self) -> Option<&Fields> {
        self.milestone.as_ref()?.preferred()
    }

    /// Checks that this client may use the database, and gives its format. `fallback` serves where no device has
    /// published one.
    pub fn judge(&self, fallback: &Format) -> Result<Format, Refusal> {
        let version = self.version_info()?;
        if let Some(later) =
            self.parameters.as_ref().filter(|found| found.protocol_version > PROTOCOL_VERSION)
        {
            return Err(Refusal::Protocol(later.protocol_version));
        }
        let mut format = self.preferred().map_or(Ok(fallback.clone()), Format::from_tweaks)?;
        format.nfc = match self.info.is_bucket {
            true => format.nfc || self.milestone.as_ref().is_some_and(claims_nfc),
            // Unlike the other features, this one binds every writer as soon as it is declared, and none before.
            false => version.is_some_and(|version| declares(&version, feature::NFC_PATH_IDENTITY)),
        };
        format.encrypt_internal_metadata &= !self.info.is_bucket;
        let own = chunk_versions(&format, self.info.is_bucket);
        if self.milestone.as_ref().is_some_and(|milestone| !self.shares_a_chunk_format(milestone, &own)) {
            return Err(Refusal::ChunkVersions);
        }
        Ok(format)
    }

    /// A codec for the format that [`Self::judge`] gives, and the salt. Unlike [`verify`](crate::verify), it does not
    /// prove the secrets.
    pub fn codec(&self, secrets: Secrets, fallback: &Format) -> Result<Codec, Refusal> {
        Ok(Codec::new(self.judge(fallback)?, secrets, self.identity().salt.as_deref())?)
    }

    pub(crate) fn version_info(&self) -> Result<Option<VersionInfo>, Refusal> {
        match &self.version {
            Some(version) => Ok(Some(judge_version(version)?)),
            None if self.milestone.is_some() => Ok(None),
            None if self.info.documents == 0 && self.info.is_bucket => {
                Err(Refusal::EmptyPrefix(self.info.stray.clone()))
            }
            None if self.info.documents == 0 => Err(Refusal::Empty),
            None if self.info.is_bucket => Err(Refusal::NoMilestone),
            None => Err(Refusal::NotLiveSync),
        }
    }

    fn shares_a_chunk_format(&self, milestone: &Milestone, own: &ChunkVersions) -> bool {
        let unlisted = (!self.info.is_bucket).then_some((0, 0));
        let ranges = milestone.accepted_nodes.iter().map(|node| milestone.node_chunk_info.get(node));
        let ranges = ranges.filter_map(|range| range.map(|range| (range.min, range.max)).or(unlisted));
        let (min, max) =
            ranges.fold((own.min, own.max), |(min, max), range| (min.max(range.0), max.min(range.1)));
        min <= max
    }
}

pub(crate) fn declares(version: &VersionInfo, feature: &str) -> bool {
    version.used_features.iter().flatten().any(|declared| declared == feature)
}

pub(crate) async fn get<T: DeserializeOwned>(
    central: &dyn Central,
    id: &str,
) -> Result<Option<T>, RemoteError> {
    let parse = |fields| serde_json::from_value(Value::Object(fields)).map_err(|_| malformed(id));
    central.get(id).await?.map(parse).transpose()
}

pub(crate) async fn put(central: &dyn Central, id: &str, doc: &impl Serialize) -> Result<bool, RemoteError> {
    central.put(id, &fields(doc)).await
}

/// A control document as the remote holds it.
pub(crate) fn fields(doc: &impl Serialize) -> Fields {
    serde_json::json!(doc).as_object().cloned().unwrap_or_default()
}

fn malformed(id: &str) -> RemoteError {
    RemoteError::Protocol(format!("{id} is malformed"))
}

/// The fields of a new control document.
pub(crate) fn of_type(name: &str) -> Fields {
    Fields::from_iter([("type".to_owned(), name.into())])
}
