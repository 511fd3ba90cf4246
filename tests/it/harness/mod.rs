mod keyboard;
mod mcp;
mod processes;
mod server;
mod site;
mod website;

pub(crate) use keyboard::Keyboard;
pub(crate) use mcp::McpClient;
pub(crate) use processes::{descendants, eventually, is_alive, is_child, kill, kilobytes};
pub(crate) use server::Server;
pub(crate) use site::{Site, source_root, stderr, stdout};
pub(crate) use website::{Website, free_port, read_body, read_head};

/// Runs each `fn(&Server)` on each runtime. A back end takes seconds to start, so there they share a
/// server, whose workspace is emptied between them.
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
            let server = $crate::harness::Site::with_backends().serve_on($runtime, &[]);
            $(
                println!("{}", stringify!($test));
                super::$test(&server);
                server.sh("chmod -R u+rwX . 2>/dev/null; rm -rf ./* ./.[!.]* ./..?*");
            )*
        }
    };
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
