//! A network namespace that has only loopback. Whatever uses WebRTC runs in one, so that it can reach nothing else.
//!
//! It needs Linux, `unshare` and `ip`, and either root or user namespaces.

use std::ffi::OsStr;
use std::process::Command;
use std::{env, thread};

const MARK: &str = "TESTKIT_LOOPBACK_ONLY";

/// A command that runs `program`, and all that it starts, in a new namespace. Add the program's arguments to it.
pub fn loopback_only(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("sh");
    let script = r#"[ "$(id -u)" = 0 ] || user=--map-root-user
        exec unshare --net $user sh -c 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"' sh "$@""#;
    command.args(["-c", script, "sh"]).arg(program).env(MARK, "1");
    command
}

/// Runs the calling test again, alone, in a process with a namespace of its own. Begin the test with it:
///
/// ```no_run
/// if testkit::ran_in_loopback_only() {
///     return;
/// }
/// // From here on, the test's threads and child processes have only loopback, and every port is free.
/// ```
///
/// It gives `false` in that process, and `true` in the first one once the other has passed. It works in `#[test]` and
/// in `#[tokio::test]`, on the test's own thread. Servers outside the namespace cannot be reached.
///
/// # Panics
///
/// If the test fails there, or no namespace can be made.
#[must_use]
pub fn ran_in_loopback_only() -> bool {
    if env::var_os(MARK).is_some() {
        return false;
    }
    let thread = thread::current();
    let test = thread.name().expect("a test's thread is named after it");
    let mut command = loopback_only(env::current_exe().expect("the test's binary has a path"));
    let output =
        command.args([test, "--exact", "--include-ignored", "--nocapture"]).output().expect("sh starts");
    let said =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).concat();
    assert!(
        output.status.success() && said.contains("ok. 1 passed"),
        "in a loopback-only namespace:\n{said}"
    );
    print!("{said}");
    true
}
