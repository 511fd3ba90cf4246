use serde_json::json;

use crate::harness::{Site, descendants};

#[test]
fn read_only_reads_and_searches_but_does_not_write_or_run() {
    only_reads_on(&["sandbox", "host"]);
}

#[test]
fn the_same_holds_on_landlock() {
    only_reads_on(&["landlock"]);
}

fn only_reads_on(runtimes: &[&str]) {
    let site = Site::new();
    site.serve(&[]).write("f", "a\n");
    for (runtime, flag) in
        runtimes.iter().flat_map(|at| [(at, "--read-only"), (at, "--confine-reads")])
    {
        let sandbox = site.serve_on(runtime, &[flag]);
        let outside = sandbox.post("read", json!({"path": "/etc/passwd"}), &[]).body;
        assert_eq!(outside.contains("root:"), flag == "--read-only", "{runtime}: {outside}");
        assert_eq!(sandbox.read("f"), "a\n");
        assert_contains!(
            sandbox.text("grep_search", json!({"path": ".", "pattern": "a"})),
            "f:a\n"
        );
        for (tool, params) in [
            ("write_file", json!({"path": "f", "content": "b"})),
            ("patch", json!({"path": "f", "oldText": "a", "newText": "b"})),
            ("exec", json!({"command": "echo b > f"})),
        ] {
            assert_contains!(sandbox.failure(tool, params), format!("is read-only ({flag})"));
        }
        assert_eq!(site.get("f"), "a\n");
    }
}

/// That the kernel also refuses new processes is tested in the worker's crate, past the gateway.
#[test]
fn the_kernel_mounts_nothing_writable_under_read_only() {
    let site = Site::new();
    site.put("~/data/f", "");
    let writable_mounts = |flags: &[&str]| {
        let sandbox = site.serve(flags);
        let table = format!("/proc/{}/mountinfo", descendants(sandbox.pid())[0]);
        let table = std::fs::read_to_string(table).unwrap();
        let rows = table.lines().map(|row| row.split(' ').collect::<Vec<_>>());
        rows.filter(|row| row[5].starts_with("rw")).map(|row| row[4].to_owned()).collect::<Vec<_>>()
    };
    assert!(writable_mounts(&["--mount", "~/data:rw"]).contains(&"/workspace".to_owned()));
    assert_eq!(writable_mounts(&["--mount", "~/data:rw", "--read-only"]), ["/dev/pts"]);
}

#[test]
fn confined_reads_reach_only_the_workspace_and_mounts() {
    let site = Site::new();
    let data = site.put("~/data/f", "data\n");
    site.sh("ln -s /etc/passwd link");
    let (loose, confined) =
        (site.serve(&["--read-only"]), site.serve(&["--confine-reads", "--mount", "~/data"]));
    assert_eq!(confined.read(&data), "data\n");
    for (path, refusal) in [
        ("/etc/passwd", "No such file"),
        ("link", "No such file"),
        ("/proc/cpuinfo", "Permission denied"),
    ] {
        loose.read(path);
        assert_contains!(confined.cannot_read(path), refusal);
    }
}
