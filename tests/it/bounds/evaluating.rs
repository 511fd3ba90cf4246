use serde_json::json;

use super::{bounds, serve};
use crate::harness::{Separate, eventually};

/// Starts a command in the background, and returns its route once the command has ended.
fn finish(sandbox: &Separate, command: &str) -> String {
    let request = json!({"command": command, "background": true, "max_output_bytes": 1 << 30});
    let route = format!("/exec/{}", sandbox.exec(request)["id"].as_str().unwrap());
    let end = format!("{route}?offset={}", 1 << 30);
    eventually("it ends", || sandbox.ok("GET", &end, "").json()["exit_code"] == 0);
    route
}

bounds! {
    command: "A command and its variables", "1.5 MiB, and 128 KiB for each word of `argv`", "400", |site| {
        let server = serve(site, &[]);
        let sandbox = server.separate(json!({}));
        let with_words = |count, size| json!({"argv": ([vec!["true".into()], vec!["x".repeat(size); count]].concat())});
        assert_eq!(sandbox.exec(with_words(11, (128 << 10) - 1))["exit_code"], 0);
        assert_contains!(sandbox.try_exec(with_words(1, 128 << 10)).error(400), "128 KiB or more");
        assert_contains!(sandbox.try_exec(with_words(13, (128 << 10) - 1)).error(400), "larger than 1.5 MiB");
    };
    time: "`timeout_seconds`", "a day", "400", |site| {
        let server = serve(site, &[]);
        let (sandbox, lasting) = (server.separate(json!({})), |seconds| json!({"command": "true", "timeout_seconds": seconds}));
        assert_eq!(sandbox.exec(lasting(86_400))["exit_code"], 0);
        assert_contains!(sandbox.try_exec(lasting(86_401)).error(400), "at most 86400");
    };
    output: "`max_output_bytes`", "32 MiB, or 1 GiB with `stream` or `background`", "400", |site| {
        let server = serve(site, &[]);
        let sandbox = server.separate(json!({}));
        for (limit, background) in [(32 << 20, false), (1 << 30, true)] {
            let keeping = |size: u64| json!({"command": "true", "max_output_bytes": size, "background": background});
            assert!(sandbox.exec(keeping(limit))["id"].is_string());
            assert_contains!(sandbox.try_exec(keeping(limit + 1)).error(400), "max_output_bytes can be");
        }
    };
    commands: "Commands that a sandbox keeps", "256", "the oldest that has ended is forgotten; if all are running, 429", |site| {
        let server = serve(site, &[]);
        let sandbox = server.separate(json!({}));
        let ended = finish(&sandbox, "true");
        let waiting = json!({"argv": ["sleep", "600"], "background": true});
        (0..255).for_each(|_| drop(sandbox.exec(waiting.clone())));
        sandbox.ok("GET", &ended, "");
        sandbox.exec(waiting.clone());
        sandbox.send("GET", &ended, "").error(404);
        assert_contains!(sandbox.try_exec(waiting).error(429), "256");
    };
    #[ignore = "it takes 3 GiB of disk"]
    kept_output: "The output of a sandbox's ended commands", "2 GiB", "the oldest is dropped when the next command starts", |site| {
        let server = serve(site, &[]);
        let sandbox = server.separate(json!({}));
        let routes = [(); 3].map(|()| finish(&sandbox, "head -c 700M /dev/zero"));
        let is_kept = |route: &String| sandbox.send("GET", &format!("{route}?offset={}", 1 << 30), "").status == 200;
        assert!(routes.iter().all(is_kept));
        finish(&sandbox, "true");
        assert_eq!(routes.each_ref().map(is_kept), [false, true, true]);
    };
    #[ignore = "it makes a thousand snapshots"]
    snapshots: "Snapshots", "1,024", "429", |site| {
        let server = serve(site, &[]);
        let sandbox = server.separate(json!({}));
        let all = Vec::from_iter((0..1024).map(|_| sandbox.snapshot()));
        assert_contains!(sandbox.send("POST", "/snapshots", "").error(429), "1024 snapshots already");
        assert_eq!(server.send("DELETE", &format!("/snapshots/{}", all[0]), &[], "").status, 200);
        sandbox.snapshot();
    };
}
