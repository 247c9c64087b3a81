//! Throwaway servers on loopback.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;
use testkit::{Couch, Node, Running, S3Server, free_port};

use crate::cargo::{output, run, succeeds};

const USER: &str = "admin";
const PASSWORD: &str = "password";
const MINIO: &str = "2025.01.20.14.49.07";
const GARAGE: &str = "2.2.0";

/// Which CouchDB to use.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The CouchDB release [default: 3.5 in Docker, 3.3.1 from conda-forge]
    #[arg(long)]
    version: Option<String>,
    /// How to start it [default: Docker where an engine runs, otherwise micromamba]
    #[arg(long)]
    runner: Option<Runner>,
    /// Use this disposable server, as in http://admin:password@127.0.0.1:5984. The tests reconfigure and restart it.
    #[arg(long, value_name = "URL", conflicts_with_all = ["version", "runner"])]
    couchdb: Option<String>,
}

impl Options {
    /// Where conda-forge's build of the chosen release is installed.
    pub fn install(&self) -> Result<PathBuf> {
        install(self.version.as_deref().unwrap_or("3.3.1"))
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Runner {
    Docker,
    Micromamba,
}

/// A server that is up. Dropping it removes all that was made for it.
pub struct Server {
    pub couch: Couch,
    _owned: Box<dyn Any>,
}

struct Container(String);

impl Drop for Container {
    fn drop(&mut self) {
        if !succeeds(Command::new("docker").args(["rm", "--force", "--volumes", &self.0])) {
            eprintln!("warning: could not remove the container {}", self.0);
        }
    }
}

impl Server {
    /// A real CouchDB. Its databases have two shards, as they do by default.
    pub fn couchdb(options: &Options) -> Result<Self> {
        let version = options.version.as_deref();
        let engine_runs = || succeeds(Command::new("docker").arg("info"));
        let server = match (&options.couchdb, options.runner) {
            (Some(url), _) => {
                let couch = Couch::new(url)?;
                couch.get("_up").context("the server named by --couchdb does not answer")?;
                Self { couch, _owned: Box::new(()) }
            }
            (_, Some(Runner::Docker)) => Self::docker(version)?,
            (_, None) if engine_runs() => Self::docker(version)?,
            _ => Self::conda(options)?,
        };
        if !server.couch.has("_users") {
            // A node that was told it is alone may get there first.
            server.couch.send("PUT", "_users", &[])?;
        }
        Ok(server)
    }

    /// `livesync serve`.
    pub fn embedded(binary: &Path) -> Result<Self> {
        let (folder, address) =
            (TempDir::with_prefix("livesync-serve-")?, format!("127.0.0.1:{}", free_port()?));
        let mut serve = testkit::livesync(binary);
        serve.arg("serve").arg(folder.path()).args(["--listen", &address]);
        serve.env("LIVESYNC_USER", USER).env("LIVESYNC_PASSWORD", PASSWORD);
        Self::spawn(&mut serve, &address, folder)
    }

    fn docker(version: Option<&str>) -> Result<Self> {
        // The port is ours to pick, so that it stays the same when CouchDB restarts.
        let address = format!("127.0.0.1:{}", free_port()?);
        let mut docker = Command::new("docker");
        docker.args(["run", "--detach", "--publish", &format!("{address}:5984")]);
        docker.args([
            "--env",
            &format!("COUCHDB_USER={USER}"),
            "--env",
            &format!("COUCHDB_PASSWORD={PASSWORD}"),
        ]);
        let id = output(docker.arg(format!("couchdb:{}", version.unwrap_or("3.5"))))?;
        let container = Container(id.trim().to_owned());
        let couch = admin_at(&address)?;
        couch.wait_until_up()?;
        Ok(Self { couch, _owned: Box::new(container) })
    }

    fn conda(options: &Options) -> Result<Self> {
        let node = Node::alone(&options.install()?)?;
        Ok(Self { couch: node.couch.clone(), _owned: Box::new(node) })
    }

    fn spawn(command: &mut Command, address: &str, folder: TempDir) -> Result<Self> {
        let log = tempfile::NamedTempFile::new()?;
        let mut process =
            Running::start(command.stdout(log.as_file().try_clone()?).stderr(log.as_file().try_clone()?))?;
        let couch = admin_at(address)?;
        testkit::wait_until("the server is up", || {
            couch.has("_up") || !matches!(process.0.try_wait(), Ok(None))
        })?;
        if let Some(status) = process.0.try_wait()? {
            bail!("the server stopped ({status}):\n{}", fs::read_to_string(log.path())?);
        }
        Ok(Self { couch, _owned: Box::new((process, folder)) })
    }
}

fn admin_at(address: &str) -> Result<Couch> {
    Couch::new(&format!("http://{USER}:{PASSWORD}@{address}"))
}

/// Installs conda-forge's build, unless it is in the cache.
fn install(version: &str) -> Result<PathBuf> {
    let otherwise = "start a Docker engine, install micromamba, or pass --couchdb URL";
    install_from_conda("couchdb", version, "couchdb", otherwise)
        .with_context(|| format!("could not install CouchDB {version}; conda-forge has 3.3.1 and 3.2.2"))
}

/// MinIO, from conda-forge.
pub fn minio() -> Result<S3Server> {
    S3Server::minio(&install_from_conda("minio-server", MINIO, "minio", "install micromamba")?.join("bin"))
}

/// Garage, from conda-forge.
pub fn garage() -> Result<S3Server> {
    S3Server::garage(&install_from_conda("garage", GARAGE, "garage", "install micromamba")?.join("bin"))
}

fn install_from_conda(package: &str, version: &str, program: &str, otherwise: &str) -> Result<PathBuf> {
    let cache =
        env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let prefix = cache.context("there is no home folder")?.join(format!("livesync/{package}-{version}"));
    if prefix.join("bin").join(program).exists() {
        return Ok(prefix);
    }
    if !succeeds(Command::new("micromamba").arg("--version")) {
        bail!("there is no way to run {package}: {otherwise}");
    }
    let mut create = Command::new("micromamba");
    create.args([
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel",
        "conda-forge",
        "--prefix",
    ]);
    run(create.arg(&prefix).arg(format!("{package}={version}")))?;
    Ok(prefix)
}
