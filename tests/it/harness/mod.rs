mod processes;
mod server;
mod site;

pub(crate) use processes::{descendants, eventually, is_alive, kill};
pub(crate) use server::Server;
pub(crate) use site::{Site, source_root, stderr, stdout};

/// Turns each `fn(&Server)` into one test for each runtime.
macro_rules! on_every_runtime {
    ($($test:ident),* $(,)?) => {
        on_every_runtime!(@ on_sandbox "sandbox" [$($test)*]);
        on_every_runtime!(@ on_host "host" [$($test)*]);
    };
    (@ $module:ident $runtime:literal [$($test:ident)*]) => {
        mod $module {
            $(
                #[test]
                fn $test() {
                    let site = $crate::harness::Site::new();
                    super::$test(&site.serve(&["--tools-runtime", $runtime]));
                }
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
