//! Two folders, one server, and edits on both sides.

use std::fs;
use std::io::Write;

use anyhow::{Result, ensure};
use testkit::vault::{self, Shape};

use crate::cargo::{build, run as run_command};
use crate::servers::Server;

const LIST: &str = "Shopping.md";

pub fn run() -> Result<()> {
    let binary = build("livesync", "dev")?;
    let (server, scratch) = (Server::embedded(&binary)?, tempfile::tempdir()?);
    let (laptop, nas) = (scratch.path().join("laptop"), scratch.path().join("nas"));
    let remote = format!("http://{}/notes", server.couch.address());
    let livesync = |arguments: &[&str]| {
        println!("$ livesync {}", arguments.join(" "));
        let (user, password) = server.couch.account();
        let secrets =
            [("LIVESYNC_USER", user), ("LIVESYNC_PASSWORD", password), ("LIVESYNC_PASSPHRASE", "a demo")];
        run_command(testkit::livesync(&binary).args(arguments).envs(secrets).current_dir(scratch.path()))
    };

    println!("# A sample vault goes, encrypted, to the embedded server at {}.", server.couch.address());
    Shape::SMALL.write(&laptop, 1)?;
    fs::write(laptop.join(LIST), "- milk\n- eggs\n- bread\n")?;
    livesync(&["init", &remote, "laptop"])?;

    println!("\n# A second device joins.");
    livesync(&["clone", &remote, "nas"])?;

    println!("\n# Both edit {LIST}, and the laptop adds a note.");
    fs::write(laptop.join(LIST), "- oat milk\n- eggs\n- bread\n")?;
    fs::write(nas.join(LIST), "- milk\n- eggs\n- bread\n- tea\n")?;
    vault::create(&laptop.join("Ideas/Garden.md"))?.write_all(b"Plant sage.\n")?;
    for device in ["laptop", "nas", "laptop"] {
        livesync(&["-C", device, "sync"])?;
    }

    println!("\n# The edits were merged.");
    livesync(&["-C", "laptop", "cat", LIST])?;
    let differences = vault::differences(&laptop, &nas);
    ensure!(differences.is_empty(), "the folders differ at {differences:?}");
    println!("\n# Both folders hold the same {} files.", vault::paths(&nas).len());
    Ok(())
}
