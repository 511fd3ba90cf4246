//! What the end-to-end tests share.
//!
//! A [`Site`] is a temporary home with a workspace, and starts a [`Server`] there. The other types
//! are clients and servers for toolgate to talk to. `on_every_runtime!` runs a file's cases on each
//! runtime.

mod keyboard;
pub(crate) mod load;
mod mcp;
mod processes;
mod separate;
mod server;
mod site;
mod website;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) use keyboard::Keyboard;
pub(crate) use mcp::McpClient;
pub(crate) use processes::{descendants, eventually, is_alive, is_child, kill, kilobytes};
pub(crate) use separate::Separate;
pub(crate) use server::Server;
pub(crate) use site::{Site, source_root, stderr, stdout};
pub(crate) use website::{Website, free_port, read_body, read_head};

/// Runs each `fn(&Server)` on each runtime. A back end takes seconds to start, so on a back end the
/// cases share one test and one server, through [`run_cases`].
macro_rules! on_every_runtime {
    ($($test:ident),* $(,)?) => {
        on_every_runtime!(@ [$($test)*] on_sandbox "sandbox");
        on_every_runtime!(@ [$($test)*] on_landlock "landlock");
        on_every_runtime!(@ [$($test)*] on_host "host");
        mod backends {
            on_every_runtime!(@@ [$($test)*] on_docker "docker:localhost/busybox:1");
            on_every_runtime!(@@ [$($test)*] on_podman "podman:localhost/busybox:1");
            on_every_runtime!(@@ [$($test)*] on_k8s "k8s:localhost/busybox:1");
            on_every_runtime!(@@ [$($test)*] in_docker "docker-container:toolgate-test");
            on_every_runtime!(@@ [$($test)*] in_podman "podman-container:toolgate-test");
            on_every_runtime!(@@ [$($test)*] in_pod "k8s-pod:default/toolgate-test");
            on_every_runtime!(@@ [$($test)*] over_ssh "ssh:testbox");
        }
    };
    (@ [$($test:ident)*] $module:ident $runtime:literal) => {
        mod $module {
            $(
                #[test]
                fn $test() {
                    super::$test(&$crate::harness::Site::new().serve_on($runtime, &[]));
                }
            )*
        }
    };
    (@@ [$($test:ident)*] $name:ident $runtime:literal) => {
        #[test]
        #[ignore = "needs .ci/backends"]
        fn $name() {
            $crate::harness::run_cases(
                &[$((stringify!($test), super::$test)),*],
                || $crate::harness::Site::with_backends().serve_on($runtime, &[]),
                |server| {
                    // Placeholders cannot be removed.
                    server.exec("chmod -R u+rwX .; rm -rf ./* ./.[!.]* ./..?*");
                    assert_eq!(server.sh("ls; find . ! -type d"), "");
                },
            );
        }
    };
}

/// Turns each `fn(&Site, runtime)` into one test for each runtime that has a proxy.
macro_rules! behind_every_proxy {
    ($($test:ident),* $(,)?) => {
        behind_every_proxy!(@ [$($test)*] on_sandbox new "sandbox");
        mod backends {
            use super::*;
            behind_every_proxy!(@ [$($test)*] on_docker with_backends "docker:localhost/python:3" ignore);
            behind_every_proxy!(@ [$($test)*] on_podman with_backends "podman:localhost/busybox:1" ignore);
            behind_every_proxy!(@ [$($test)*] on_k8s with_backends "k8s:localhost/python:3" ignore);
        }
    };
    (@ [$($test:ident)*] $module:ident $site:ident $runtime:literal) => {
        mod $module {
            $(#[test] fn $test() { super::$test(&$crate::harness::Site::$site(), $runtime) })*
        }
    };
    (@ [$($test:ident)*] $module:ident $site:ident $runtime:literal ignore) => {
        mod $module {
            $(
                #[test]
                #[ignore = "needs .ci/backends"]
                fn $test() { super::$test(&$crate::harness::Site::$site(), $runtime) }
            )*
        }
    };
}

/// A case's name, and the function that runs the case against a server.
type Case<S> = (&'static str, fn(&S));

/// Runs every case, and then panics with the names of all the cases that failed.
///
/// The cases share a server from `start`, and `reset` cleans the server after each case. A failed
/// case may have left the server in any state, so the next case gets a new server.
pub(crate) fn run_cases<S>(cases: &[Case<S>], start: impl Fn() -> S, reset: impl Fn(&S)) {
    let (mut server, mut failed) = (None, Vec::new());
    for &(name, case) in cases {
        println!("{name}");
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let server = server.get_or_insert_with(&start);
            case(server);
            reset(server);
        }));
        if outcome.is_err() {
            failed.push(name);
            server = None;
        }
    }
    assert!(failed.is_empty(), "failed cases: {}", failed.join(", "));
}

#[test]
fn a_failed_case_hides_no_other_and_the_next_gets_a_new_server() {
    use std::cell::{Cell, RefCell};

    // Each stand-in for a server is a number. `passed_on` records the one that each pass used.
    let (started, passed_on) = (Cell::new(0), RefCell::new(Vec::new()));
    let run = |cases: &[Case<u32>]| {
        let start = || started.replace(started.get() + 1);
        let reset = |server: &u32| passed_on.borrow_mut().push(*server);
        catch_unwind(AssertUnwindSafe(|| run_cases(cases, start, reset)))
    };
    let pass: fn(&u32) = |_| {};
    let fail: fn(&u32) = |_| panic!("on purpose");

    let cases = [("a", pass), ("b", pass), ("c", fail), ("d", pass), ("e", fail), ("f", pass)];
    let message = run(&cases).unwrap_err().downcast::<String>().unwrap();
    assert_eq!(*message, "failed cases: c, e");
    assert_eq!(passed_on.take(), [0, 0, 1, 2]);
    assert!(run(&cases[..2]).is_ok());
}

macro_rules! assert_contains {
    ($text:expr, $part:expr $(,)?) => {{
        let (text, part): (&str, &str) = (&$text, &$part);
        assert!(text.contains(part), "expected {part:?} in:\n{text:.3000}");
    }};
}

macro_rules! assert_lacks {
    ($text:expr, $part:expr $(,)?) => {{
        let (text, part): (&str, &str) = (&$text, &$part);
        assert!(!text.contains(part), "did not expect {part:?} in:\n{text:.3000}");
    }};
}

/// Asserts that an object has these fields, whatever else it has.
macro_rules! assert_has {
    ($object:expr, $fields:tt $(,)?) => {{
        let (object, fields): (&serde_json::Value, _) = (&$object, serde_json::json!($fields));
        for (name, value) in fields.as_object().unwrap() {
            assert_eq!(object.get(name), Some(value), "{name} of {:.3000}", object.to_string());
        }
    }};
}

/// Whether this test is in a network namespace of its own. If not, it runs the test again in one, and checks the result.
pub(crate) fn has_own_network() -> bool {
    const IS_ISOLATED: &str = "TEST_HAS_OWN_NETWORK";
    if std::env::var_os(IS_ISOLATED).is_some() {
        return true;
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut again = std::process::Command::new("unshare");
    again
        .args(["--net", "sh", "-ec", "ip link set lo up; exec \"$@\"", "sh"])
        .env(IS_ISOLATED, "1");
    let ran = again
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "--exact", &name])
        .output()
        .unwrap();
    assert_contains!(stdout(&ran), "1 passed");
    false
}
