//! Real package managers, against registries that hold one small package made here.

use crate::harness::{Site, Website};

/// Installs in two runs of toolgate. The second must find `archive` in the private home's cache.
fn installs_then_uses_the_cache(fill_registry: &str, archive: &str, install: &str) {
    let site = Site::new();
    site.put("~/registry/.keep", "");
    let registry = Website::of_files(site.path("~/registry"));
    // A name that only the proxy can reach.
    let host = format!("registry.test:{}", registry.port);
    site.sh(&format!("URL=http://{host}; cd ~/registry; {fill_registry}"));
    let script =
        format!("set -e; URL=http://{host}; rm -rf project; mkdir project; cd project; {install}");
    let run = |flag: &str| {
        let set_up = "echo 127.0.0.1 registry.test > ~/hosts && mount --bind ~/hosts /etc/hosts";
        site.serve_unshared("-Urm", set_up, flag).unwrap().exec(&script)
    };

    assert_contains!(run("--allow-net=other.test"), "--allow-net registry.test:");
    assert_eq!(registry.connections(), 0);
    for is_cold in [true, false] {
        let output = run(&format!("--allow-net={host}"));
        assert!(output.ends_with("installed\n\n[exit code: 0]"), "{output}");
        assert_eq!(registry.requests().contains(archive), is_cold);
    }
}

#[test]
#[ignore = "needs Python"]
fn pip_installs_in_a_venv() {
    installs_then_uses_the_cache(
        r#"mkdir -p simple/demo demo-1.dist-info; echo 'WORD = "installed"' > demo.py
        printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1\n' > demo-1.dist-info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > demo-1.dist-info/WHEEL
        touch demo-1.dist-info/RECORD
        python3 -m zipfile -c demo-1-py3-none-any.whl demo.py demo-1.dist-info
        echo '<a href="/demo-1-py3-none-any.whl">demo-1-py3-none-any.whl</a>' > simple/demo/index.html"#,
        ".whl",
        "python3 -m venv env
        env/bin/pip install -q --disable-pip-version-check --retries 0 --trusted-host registry.test -i $URL/simple demo
        env/bin/python -c 'import demo; print(demo.WORD)'",
    );
}

#[test]
#[ignore = "needs Node and npm"]
fn npm_installs() {
    installs_then_uses_the_cache(
        r#"mkdir package; echo 'console.log("installed")' > package/index.js
        echo '{"name": "demo", "version": "1.0.0"}' > package/package.json; tar czf demo.tgz package
        printf '{"name": "demo", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "demo",
            "version": "1.0.0", "dist": {"tarball": "%s/demo.tgz", "shasum": "%s"}}}}' $URL $(sha1sum < demo.tgz | cut -c-40) > demo"#,
        ".tgz",
        "echo {} > package.json
        npm install --silent --no-audit --no-update-notifier --fetch-retries=0 --registry=$URL demo
        node -e 'require(\"demo\")'",
    );
}

#[test]
fn cargo_builds_with_a_dependency() {
    installs_then_uses_the_cache(
        r#"mkdir -p demo-1.0.0/src de/mo; echo 'pub const WORD: &str = "installed";' > demo-1.0.0/src/lib.rs
        printf '[package]\nname = "demo"\nversion = "1.0.0"\n' > demo-1.0.0/Cargo.toml; tar czf demo.crate demo-1.0.0
        echo "{\"dl\": \"$URL/{crate}.crate\"}" > config.json
        printf '{"name": "demo", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%s"}\n' $(sha256sum < demo.crate | cut -c-64) > de/mo/demo"#,
        ".crate",
        r#"export CARGO_REGISTRIES_OWN_INDEX=sparse+$URL/ CARGO_NET_RETRY=0; cargo init -q --vcs none
        echo 'demo = { version = "1", registry = "own" }' >> Cargo.toml
        echo 'fn main() { println!("{}", demo::WORD) }' > src/main.rs; cargo build -q; target/debug/project"#,
    );
}
