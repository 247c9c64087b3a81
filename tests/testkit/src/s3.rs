//! A plain S3 client, and three servers to use it on: MinIO, Garage, and one in memory.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusty_s3::actions::GetObject;
use rusty_s3::{Credentials, S3Action, UrlStyle};
use tempfile::TempDir;
use url::Url;

use crate::{Running, escaped, free_port, s3_double, wait_until};

/// Garage accepts only keys of this form.
const KEY: &str = "GK0123456789abcdef01234567";
const SECRET: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const SIGNATURE_LIFE: Duration = Duration::from_secs(600);

/// An S3 server on loopback. Dropping one that was started here stops it.
pub struct S3Server {
    /// Its `host:port`.
    pub address: String,
    /// The region that it wants.
    pub region: String,
    _owned: Box<dyn Send + Sync>,
}

impl S3Server {
    /// The access key and the secret key of every such server.
    pub const KEYS: (&str, &str) = (KEY, SECRET);

    /// One that runs already.
    pub fn at(address: &str, region: &str) -> Self {
        Self { address: address.to_owned(), region: region.to_owned(), _owned: Box::new(()) }
    }

    /// One in memory. It checks the access key, but no signature.
    pub fn in_memory() -> Result<Self> {
        let double = s3_double::start(KEY)?;
        Ok(Self { address: double.address().to_owned(), region: "auto".to_owned(), _owned: Box::new(double) })
    }

    /// MinIO, from the folder that has its program.
    pub fn minio(programs: &Path) -> Result<Self> {
        let (folder, address) = (TempDir::with_prefix("minio-")?, format!("127.0.0.1:{}", free_port()?));
        let mut minio = Command::new(programs.join("minio"));
        minio.args(["server", "--quiet", "--address", &address, "--certs-dir"]);
        minio.arg(folder.path().join("certs")).arg(folder.path().join("data"));
        minio.envs([("MINIO_ROOT_USER", KEY), ("MINIO_ROOT_PASSWORD", SECRET)]);
        minio.envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")));
        let running = Running::start(minio.stdout(Stdio::null()).stderr(Stdio::null()))?;
        Self { address, region: "auto".to_owned(), _owned: Box::new((running, folder)) }.once_up()
    }

    /// Garage, which ignores the condition of a write.
    pub fn garage(programs: &Path) -> Result<Self> {
        let (folder, address) = (TempDir::with_prefix("garage-")?, format!("127.0.0.1:{}", free_port()?));
        let (path, rpc, config) = (folder.path().display(), free_port()?, folder.path().join("garage.toml"));
        let settings = format!(
            "metadata_dir = '{path}/meta'\ndata_dir = '{path}/data'\ndb_engine = 'sqlite'\nreplication_factor = 1\n\
             rpc_bind_addr = '127.0.0.1:{rpc}'\nrpc_public_addr = '127.0.0.1:{rpc}'\nrpc_secret = '{SECRET}'\n\
             [s3_api]\ns3_region = 'garage'\napi_bind_addr = '{address}'\n"
        );
        std::fs::write(&config, settings)?;
        let garage = |arguments: &str| {
            let mut command = Command::new(programs.join("garage"));
            command.arg("-c").arg(&config).args(arguments.split(' ')).stderr(Stdio::null());
            command
        };
        let run = |arguments: &str| {
            let output = garage(arguments).output()?;
            ensure!(output.status.success(), "`garage {arguments}` failed");
            Ok(String::from_utf8(output.stdout)?)
        };
        let running = Running::start(garage("server").stdout(Stdio::null()))?;
        wait_until("Garage is up", || run("status").is_ok())?;
        let node = run("node id -q")?;
        run(&format!("layout assign -z z -c 1G {}", node.split('@').next().unwrap_or_default()))?;
        run("layout apply --version 1")?;
        run(&format!("key import --yes -n test {KEY} {SECRET}"))?;
        run("key allow --create-bucket test")?;
        Self { address, region: "garage".to_owned(), _owned: Box::new((running, folder)) }.once_up()
    }

    /// Creates a bucket.
    pub fn create(&self, name: &str) -> Result<Bucket> {
        let endpoint = format!("http://{}", self.address).parse()?;
        let bucket = Bucket {
            place: rusty_s3::Bucket::new(endpoint, UrlStyle::Path, name.to_owned(), self.region.clone())?,
            keys: Credentials::new(KEY, SECRET),
            agent: ureq::Agent::config_builder().proxy(None).build().into(),
        };
        bucket
            .agent
            .put(bucket.place.create_bucket(&bucket.keys).sign(SIGNATURE_LIFE).as_str())
            .send(&[][..])?;
        Ok(bucket)
    }

    fn once_up(self) -> Result<Self> {
        wait_until("the S3 server is up", || self.create("first").is_ok())?;
        Ok(self)
    }
}

/// A bucket, as a test sees it.
#[derive(Clone)]
pub struct Bucket {
    place: rusty_s3::Bucket,
    keys: Credentials,
    agent: ureq::Agent,
}

impl Bucket {
    /// The connection string that reaches it at `host:port`.
    pub fn connection_string(&self, address: &str, prefix: &str) -> String {
        let (name, region, prefix) = (self.place.name(), self.place.region(), escaped(prefix));
        let endpoint = escaped(&format!("http://{address}"));
        format!(
            "sls+s3://{KEY}:{SECRET}@{address}/?endpoint={endpoint}&bucket={name}&region={region}&prefix={prefix}"
        )
    }

    /// The first thousand keys above `after`, in order.
    pub fn keys_after(&self, after: &str) -> Result<Vec<String>> {
        let mut list = GetObject::new(&self.place, Some(&self.keys), "");
        list.query_mut().insert("list-type", "2");
        if !after.is_empty() {
            list.query_mut().insert("start-after", after);
        }
        let listing = String::from_utf8(self.download(list.sign(SIGNATURE_LIFE))?)?;
        let listing = roxmltree::Document::parse(&listing)?;
        let keys = listing.descendants().filter(|node| node.has_tag_name("Key"));
        keys.map(|key| key.text().map(str::to_owned).context("a key is empty")).collect()
    }

    /// An object's bytes.
    pub fn get(&self, key: &str) -> Result<Vec<u8>> {
        self.download(self.place.get_object(Some(&self.keys), key).sign(SIGNATURE_LIFE))
    }

    /// Stores an object.
    pub fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.agent
            .put(self.place.put_object(Some(&self.keys), key).sign(SIGNATURE_LIFE).as_str())
            .send(bytes)?;
        Ok(())
    }

    /// Removes an object.
    pub fn delete(&self, key: &str) -> Result<()> {
        self.agent
            .delete(self.place.delete_object(Some(&self.keys), key).sign(SIGNATURE_LIFE).as_str())
            .call()?;
        Ok(())
    }

    fn download(&self, url: Url) -> Result<Vec<u8>> {
        Ok(self.agent.get(url.as_str()).call()?.body_mut().with_config().limit(u64::MAX).read_to_vec()?)
    }
}
