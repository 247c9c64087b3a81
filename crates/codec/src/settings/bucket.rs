//! The settings of an Object Storage remote.

use std::collections::HashMap;

use datastructure::Fields;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::address::decode;
use super::{RemoteSettings, SettingsError, non_empty, parse_custom_headers};
use crate::format::{fields, setting};

/// The `remoteType` of Object Storage, whoever provides it.
pub(super) const REMOTE_TYPE: &str = "MINIO";
/// The flat keys that a settings file keeps encrypted.
pub(super) const SEALED_KEYS: [&str; 5] = ["accessKey", "secretKey", "endpoint", "bucket", "region"];
const ANY_REGION: &str = "auto";

/// Where in a bucket a vault is. [`RemoteSettings`] then has the endpoint as its `url`, the bucket's name as its
/// `database`, and the access key and the secret key as its `user` and `password`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BucketSettings {
    /// The region that requests are signed for.
    #[serde(rename = "s3-region")]
    pub region: String,
    /// What every key begins with. No slash is added.
    #[serde(rename = "s3-prefix")]
    pub prefix: String,
    /// Whether the bucket's name goes into the path, and not into the host's name.
    #[serde(rename = "s3-path-style")]
    pub path_style: bool,
}

impl Default for BucketSettings {
    fn default() -> Self {
        Self { region: ANY_REGION.to_owned(), prefix: String::new(), path_style: true }
    }
}

impl RemoteSettings {
    /// Reads what follows `sls+s3://`.
    pub(super) fn from_bucket_string(text: &str) -> Result<Self, SettingsError> {
        let (authority, query) = text.split_once('?').unwrap_or((text, ""));
        let (keys, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (access, secret) = keys.split_once(':').unwrap_or((keys, ""));
        let query: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let option = |key: &str| query.get(key).cloned().unwrap_or_default();
        let endpoint = non_empty(option("endpoint")).unwrap_or_else(|| format!("https://{host}"));
        let path_style = !option("pathStyle").trim().eq_ignore_ascii_case("false");
        let place = BucketSettings { region: option("region"), prefix: option("prefix"), path_style };
        Self::in_bucket(
            &endpoint,
            &option("bucket"),
            place,
            [decode(access), decode(secret)],
            &option("headers"),
        )
    }

    pub(super) fn from_bucket_keys(object: &Fields) -> Result<Self, SettingsError> {
        let text = |key| setting::<String>(object, key);
        let region = text("region")?;
        // Without an endpoint, official peers use AWS.
        let is_a_region = |name: &&str| {
            !["", ANY_REGION].contains(name) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        let aws =
            Some(region.trim()).filter(is_a_region).map(|name| format!("https://s3.{name}.amazonaws.com"));
        let endpoint = non_empty(text("endpoint")?).or(aws).ok_or(SettingsError::MissingServer)?;
        let path_style = setting::<Option<bool>>(object, "forcePathStyle")?.unwrap_or(true);
        let place = BucketSettings { region, prefix: text("bucketPrefix")?, path_style };
        let keys = [text("accessKey")?, text("secretKey")?];
        Self::in_bucket(&endpoint, &text("bucket")?, place, keys, &text("bucketCustomHeaders")?)
    }

    fn in_bucket(
        endpoint: &str,
        name: &str,
        place: BucketSettings,
        keys: [String; 2],
        headers: &str,
    ) -> Result<Self, SettingsError> {
        if name.trim().is_empty() {
            return Err(SettingsError::MissingBucket);
        }
        let Self { url, database, .. } = Self::at(endpoint, name)?;
        // The endpoint that Cloudflare shows ends in the bucket's name.
        let url = url.strip_suffix(&format!("/{database}")).filter(|url| !url.ends_with('/')).unwrap_or(&url);
        let region = non_empty(place.region.trim().to_owned()).unwrap_or_else(|| ANY_REGION.to_owned());
        let [user, password] = keys.map(|key| key.trim().to_owned());
        Ok(Self {
            url: url.to_owned(),
            database,
            bucket: Some(BucketSettings { region, ..place }),
            user: non_empty(user),
            password: non_empty(password),
            custom_headers: parse_custom_headers(headers),
            ..Self::default()
        })
    }

    pub(super) fn bucket_keys(&self, place: &BucketSettings, headers: &str) -> Fields {
        fields([
            ("remoteType", json!(REMOTE_TYPE)),
            ("endpoint", json!(self.url)),
            ("bucket", json!(self.database)),
            ("region", json!(place.region)),
            ("bucketPrefix", json!(place.prefix)),
            ("forcePathStyle", json!(place.path_style)),
            ("accessKey", json!(self.user.as_deref().unwrap_or_default())),
            ("secretKey", json!(self.password.as_ref().map_or("", ExposeSecret::expose_secret))),
            ("bucketCustomHeaders", json!(headers)),
        ])
    }
}
