use datastructure::{Fields, feature};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The settings that decide how a database is written. The default is the plug-in's: nothing is encrypted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Format {
    /// `encrypt`: content is encrypted end to end.
    pub encrypt: bool,
    /// `usePathObfuscation`: ids are hashes of paths. Without a passphrase it has no effect.
    pub obfuscate: bool,
    /// `handleFilenameCaseSensitive`: paths that differ by case are different files.
    pub case_sensitive: bool,
    /// `pathNormalizationVersion`: paths are put into NFC before their ids are derived.
    pub nfc: bool,
    /// `idDerivationVersion`: ids come from an [`IdKey`](crate::IdKey). Without `encrypt` it has no effect.
    pub independent_ids: bool,
    /// `encryptInternalMetadata`: hidden files conceal their names too. It needs `encrypt`, `obfuscate` and V2.
    pub encrypt_internal_metadata: bool,
    /// `E2EEAlgorithm`.
    pub cipher: Cipher,
    /// `useDynamicIterationCount`, which concerns only V1.
    pub dynamic_iterations: bool,
    /// `enableCompression`.
    pub compression: bool,
    /// `hashAlg`.
    pub hash_algorithm: HashAlgorithm,
    /// `customChunkSize`: how many times 100 KiB the largest piece may exceed 100 KiB.
    pub custom_chunk_size: f64,
    /// `minimumChunkSize`, in bytes.
    pub minimum_chunk_size: u64,
}

/// The encryption scheme for writing. Every scheme is read, whichever is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cipher {
    /// AES-GCM under HKDF, with one master key for the database.
    #[default]
    #[serde(rename = "v2")]
    V2,
    /// The legacy scheme.
    #[serde(rename = "")]
    V1,
    /// The legacy scheme, among peers that read nothing else.
    #[serde(rename = "forceV1")]
    ForceV1,
}

/// The hash behind chunk ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum HashAlgorithm {
    /// XXH64.
    #[default]
    #[serde(rename = "xxhash64")]
    XxHash64,
    /// The oldest: XXH32, with the length and the passphrase folded in afterwards.
    #[serde(rename = "")]
    Legacy,
    /// SHA-1.
    #[serde(rename = "sha1")]
    Sha1,
    /// Upstream's mix of MurmurHash3 and FNV-1a.
    #[serde(rename = "mixed-purejs")]
    Mixed,
    /// XXH32, which official peers also use for a name that they do not know.
    #[serde(rename = "xxhash32", other)]
    XxHash32,
}

/// A setting has a value that this client does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the setting `{key}` has a value that this client does not know")]
pub struct FormatError {
    /// Its official name.
    pub key: &'static str,
}

impl Default for Format {
    fn default() -> Self {
        Self {
            encrypt: false,
            obfuscate: false,
            case_sensitive: false,
            nfc: false,
            independent_ids: false,
            encrypt_internal_metadata: false,
            cipher: Cipher::default(),
            dynamic_iterations: false,
            compression: false,
            hash_algorithm: HashAlgorithm::default(),
            custom_chunk_size: 0.0,
            minimum_chunk_size: 20,
        }
    }
}

impl Format {
    /// Reads a milestone's `PREFERRED` or a settings object. Absent and null keys take their defaults.
    pub fn from_tweaks(tweaks: &Fields) -> Result<Self, FormatError> {
        let switch = |key| match setting(tweaks, key)? {
            version @ 0..=1_u8 => Ok(version == 1),
            _ => Err(FormatError { key }),
        };
        let minimum_chunk_size = setting::<Option<f64>>(tweaks, "minimumChunkSize")?;
        let mut format = Self {
            encrypt: setting(tweaks, "encrypt")?,
            obfuscate: setting(tweaks, "usePathObfuscation")?,
            case_sensitive: setting(tweaks, "handleFilenameCaseSensitive")?,
            nfc: switch("pathNormalizationVersion")?,
            independent_ids: switch("idDerivationVersion")?,
            encrypt_internal_metadata: setting(tweaks, "encryptInternalMetadata")?,
            cipher: setting(tweaks, "E2EEAlgorithm")?,
            dynamic_iterations: setting(tweaks, "useDynamicIterationCount")?,
            compression: setting(tweaks, "enableCompression")?,
            hash_algorithm: setting(tweaks, "hashAlg")?,
            custom_chunk_size: setting(tweaks, "customChunkSize")?,
            minimum_chunk_size: minimum_chunk_size
                .map_or(Self::default().minimum_chunk_size, |size| size.ceil() as u64),
        };
        format.encrypt_internal_metadata = format.seals_internal_metadata();
        Ok(format)
    }

    /// Every key that an official peer publishes. Keys that a `Format` does not cover get the official defaults.
    pub fn to_tweaks(&self) -> Fields {
        let custom_chunk_size = match self.custom_chunk_size {
            whole if whole.fract() == 0.0 => json!(whole as i64),
            fraction => json!(fraction),
        };
        fields([
            ("encrypt", json!(self.encrypt)),
            ("usePathObfuscation", json!(self.obfuscate)),
            ("handleFilenameCaseSensitive", json!(self.case_sensitive)),
            ("pathNormalizationVersion", json!(u8::from(self.nfc))),
            ("idDerivationVersion", json!(u8::from(self.independent_ids))),
            ("encryptInternalMetadata", json!(self.seals_internal_metadata())),
            ("E2EEAlgorithm", json!(self.cipher)),
            ("useDynamicIterationCount", json!(self.dynamic_iterations)),
            ("enableCompression", json!(self.compression)),
            ("hashAlg", json!(self.hash_algorithm)),
            ("customChunkSize", custom_chunk_size),
            ("minimumChunkSize", json!(self.minimum_chunk_size)),
            ("chunkSplitterVersion", json!("v3-rabin-karp")),
            ("longLineThreshold", json!(250)),
            ("enableChunkSplitterV2", json!(false)),
            ("useSegmenter", json!(false)),
            ("useEden", json!(false)),
            ("maxChunksInEden", json!(10)),
            ("maxTotalLengthInEden", json!(1024)),
            ("maxAgeInEden", json!(10)),
            ("usePluginSyncV2", json!(true)),
            ("batch_size", json!(25)),
            ("batches_limit", json!(25)),
            ("useTimeouts", json!(false)),
            ("readChunksOnline", json!(true)),
            ("concurrencyOfReadChunksOnline", json!(40)),
            ("minimumIntervalOfReadChunksOnline", json!(50)),
            ("hashCacheMaxCount", json!(300)),
            ("hashCacheMaxAmount", json!(50)),
            ("useIgnoreFiles", json!(false)),
            ("ignoreFiles", json!(".gitignore")),
            ("syncMaxSizeInMB", json!(50)),
            ("useCustomRequestHandler", json!(false)),
        ])
    }

    /// The features that the version document must declare before anything is written in this format.
    pub fn features(&self) -> Vec<&'static str> {
        [
            (feature::ENCRYPTED_INTERNAL_METADATA, self.seals_internal_metadata()),
            (feature::NFC_PATH_IDENTITY, self.nfc),
            (feature::INDEPENDENT_ID_DERIVATION, self.uses_id_key()),
        ]
        .into_iter()
        .filter_map(|(name, used)| used.then_some(name))
        .collect()
    }

    /// The official name of the first setting that keeps the two formats from sharing a database.
    pub fn incompatibility(&self, other: &Self) -> Option<&'static str> {
        [
            ("encrypt", self.encrypt, other.encrypt),
            ("usePathObfuscation", self.obfuscate, other.obfuscate),
            ("useDynamicIterationCount", self.dynamic_iterations, other.dynamic_iterations),
            ("handleFilenameCaseSensitive", self.case_sensitive, other.case_sensitive),
            ("idDerivationVersion", self.independent_ids, other.independent_ids),
            ("pathNormalizationVersion", self.nfc, other.nfc),
        ]
        .into_iter()
        .find_map(|(key, ours, theirs)| (ours != theirs).then_some(key))
    }

    /// Whether the passphrase decides content or ids.
    pub fn uses_passphrase(&self) -> bool {
        self.encrypt || self.obfuscate
    }

    /// Whether the ids of files come from an id key.
    pub fn has_keyed_ids(&self) -> bool {
        self.uses_id_key() && self.obfuscate
    }

    pub(crate) fn seals_internal_metadata(&self) -> bool {
        self.encrypt_internal_metadata && self.encrypt && self.obfuscate && self.cipher == Cipher::V2
    }

    pub(crate) fn uses_id_key(&self) -> bool {
        self.encrypt && self.independent_ids
    }
}

/// One value of a settings object. Serde's own error is dropped, because it would quote the value.
pub(crate) fn setting<T>(settings: &Fields, key: &'static str) -> Result<T, FormatError>
where
    T: DeserializeOwned + Default,
{
    match settings.get(key) {
        None | Some(Value::Null) => Ok(T::default()),
        Some(value) => T::deserialize(value).map_err(|_| FormatError { key }),
    }
}

pub(crate) fn fields<const N: usize>(entries: [(&str, Value); N]) -> Fields {
    entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}
