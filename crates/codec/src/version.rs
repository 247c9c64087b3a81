use datastructure::{Fields, VersionInfo, feature};
use serde_json::Value;

/// Why a client must leave a database alone.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum VersionError {
    /// The document breaks its own rules.
    #[error("the database's version document is malformed")]
    Malformed,
    /// The version is above 13.
    #[error("the database has version {0}, and this client knows versions up to 13")]
    Newer(u64),
    /// The version is 13, with these features that we do not know.
    #[error("the database uses features that this client does not know: {0:?}")]
    UnknownFeatures(Vec<String>),
}

/// Judges the version document as official peers do. Versions below 12 pass: a writer raises them to 12.
pub fn judge_version(document: &Fields) -> Result<VersionInfo, VersionError> {
    const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

    let mut unknown = document.clone();
    let version = unknown.remove("version").and_then(|version| version.as_u64());
    let version = version.filter(|&version| version <= MAX_SAFE_INTEGER).ok_or(VersionError::Malformed)?;
    if document.get("type").and_then(Value::as_str) != Some("versioninfo")
        || document.get("_deleted") == Some(&Value::Bool(true))
    {
        return Err(VersionError::Malformed);
    }
    let used_features = match (version, unknown.remove("used_features")) {
        (0..=12, None) => None,
        (13, Some(names)) => Some(known_features(names)?),
        (14.., _) => return Err(VersionError::Newer(version)),
        _ => return Err(VersionError::Malformed),
    };
    Ok(VersionInfo { version, used_features, unknown })
}

fn known_features(names: Value) -> Result<Vec<String>, VersionError> {
    let names: Vec<String> = serde_json::from_value(names).map_err(|_| VersionError::Malformed)?;
    if names.iter().any(String::is_empty) {
        return Err(VersionError::Malformed);
    }
    let mut unknown: Vec<_> =
        names.iter().filter(|name| !feature::ALL.contains(&name.as_str())).cloned().collect();
    unknown.sort();
    unknown.dedup();
    if unknown.is_empty() { Ok(names) } else { Err(VersionError::UnknownFeatures(unknown)) }
}
