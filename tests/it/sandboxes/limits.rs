//! A sandbox's own limits on the disk and the network.

use serde_json::json;

use crate::harness::{Site, Website, eventually};

#[test]
fn the_disk_limit_stops_writes_and_leaves_a_way_back() {
    for runtime in ["sandbox", "landlock"] {
        let server = Site::new().serve_on(runtime, &["--no-undo"]);
        let sandbox = server.separate(json!({"disk": "8m"}));
        let used =
            || sandbox.ok("GET", "", "").json()["usage"]["disk_bytes"].as_u64().unwrap() >> 20;
        sandbox.sh("head -c 4M /dev/zero > fits");
        assert_eq!(
            sandbox.send("PUT", "/file?path=more", vec![1; 5 << 20]).kind(),
            (507, "disk_full".into())
        );

        let stopped = sandbox.exec(json!({"command": "cat /dev/zero > ~/endless"}));
        assert_contains!(stopped["notes"].to_string(), "disk limit of 8 MiB");
        assert!(stopped["exit_code"] != 0 && used() <= 12, "{stopped}");
        assert_ne!(sandbox.exec(json!({"command": "echo 1 > small"}))["exit_code"], 0);
        assert_contains!(
            server
                .post(
                    "write_file",
                    json!({"path": "a", "content": "1"}),
                    &[("x-sandbox", &sandbox.id)]
                )
                .body,
            "disk limit"
        );
        sandbox.sh("rm ~/endless fits");
        sandbox.sh("echo 1 > small");

        // Neither a folder that cannot be listed, nor a file with no name, nor a long path hides anything.
        for flood in [
            "mkdir -m 300 d; n=0; while head -c 1M /dev/zero > d/$n; do n=$((n + 1)); sleep 0.02; done",
            "exec 3>a 4>b; rm a b; head -c 6M /dev/zero >&3; head -c 6M /dev/zero >&4; sleep 600",
            "mkdir d; cd d; for _ in $(seq 25); do mkdir $(printf %0200d); cd *; done; sleep 600",
        ] {
            assert_has!(sandbox.exec(json!({"command": flood, "timeout_seconds": 60})), {"exit_code": 137, "timed_out": false});
            sandbox.sh("chmod -R u+r .; rm -rf d");
        }
    }
}

#[test]
fn allow_net_narrows_the_servers_list_and_can_change() {
    let (site, website) = (Site::new(), Website::plain());
    let [a, b] = ["a", "b"].map(|name| format!("{name}.localhost:{}", website.port));
    let server = site.serve(&["--allow-net", &a, "--allow-net", &b]);
    let sandbox = server.separate(json!({"allow_net": [a]}));
    let open = |host: &str| format!("exec 3<> /dev/tcp/{}", host.replace(':', "/"));
    let get = |host| {
        sandbox.exec(json!({"command": format!(r"{}; printf 'GET / HTTP/1.0\r\nConnection: close\r\n\r\n' >&3; cat <&3", open(host))}))
    };
    let reaches = || [&a, &b].map(|host| get(host)["stdout"].as_str().unwrap().contains("hello"));
    assert_eq!(reaches(), [true, false]);
    assert_contains!(get(&b)["notes"].to_string(), "not in this sandbox's allow_net");
    sandbox.change(json!({"allow_net": null}));
    assert_eq!(reaches(), [true, true]);

    let held = format!(
        r"{}; printf 'GET / HTTP/1.1\r\nHost: a\r\n\r\n' >&3; read <&3; touch open; cat <&3; touch cut",
        open(&a)
    );
    sandbox.exec(json!({"command": held, "background": true}));
    eventually("it connects", || sandbox.sh("ls") == "open\n");
    sandbox.change(json!({"allow_net": []}));
    eventually("its connection is cut", || sandbox.sh("ls") == "cut\nopen\n");
    assert_eq!(reaches(), [false, false]);
    assert_eq!(
        server.separate(json!({"from": sandbox.id})).ok("GET", "", "").json()["allow_net"],
        json!([])
    );

    for wider in ["c.localhost", "all", "a.localhost:1", "@pypi"] {
        assert_contains!(
            sandbox.send("PATCH", "", json!({"allow_net": [wider]}).to_string()).error(403),
            "not on the server's list"
        );
        assert_contains!(
            server.try_separate(json!({"allow_net": [wider]})).error(403),
            "not on the server's list"
        );
    }
}
