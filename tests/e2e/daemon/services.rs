//! The commands in the systemd units, run as systemd would run them.

use super::*;

/// The `ExecStart` of a unit, with a folder of the test's in the place of the unit's.
fn exec_start(unit: &str, device: &Device, folder: &str) -> Command {
    let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/livesync ")).unwrap();
    let mut command = device.binary();
    command.args(
        line.split(' ').map(|word| if word == folder { device.root.as_os_str() } else { word.as_ref() }),
    );
    command
}

#[test]
fn the_units_keep_two_vaults_in_step_through_the_server_and_stop_cleanly() {
    let folder = tempfile::tempdir().unwrap();
    let address = format!("127.0.0.1:{}", testkit::free_port().unwrap());
    let [data, a, b] = ["data", "my notes", "their notes"].map(|name| {
        let device = Device::new(folder.path().join(name), format!("http://{address}/notes"));
        device.with("LIVESYNC_USER", "admin").with("LIVESYNC_PASSWORD", "password")
    });
    let unit = include_str!("../../../crates/livesync-cli/systemd/livesync-serve.service");
    let server =
        Daemon::spawn(&data, exec_start(unit, &data, "/var/lib/livesync").args(["--listen", &address]));
    eventually("the server listens", || std::net::TcpStream::connect(&address).is_ok());
    a.join("init", &[]).succeeds();
    b.join("clone", &[]).succeeds();

    // A service has none of the shell's variables.
    let [a, b] = [a, b].map(|device| Device { env: Default::default(), ..device });
    let unit = include_str!("../../../crates/livesync-cli/systemd/livesync@.service");
    let [first, second] = [&a, &b].map(|device| Daemon::spawn(device, &mut exec_start(unit, device, "%f")));
    a.write("new.md", "through both services");
    eventually("the note has arrived", || b.has("new.md"));
    assert_eq!(a.contents(), b.contents());
    for mut service in [first, second, server] {
        service.send("TERM");
        assert!(service.process.0.wait().unwrap().success());
    }
}
