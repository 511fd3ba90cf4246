//! `@pypi` and the other presets, and the user's own mirrors of those services.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{fetch, tunnel};
use crate::harness::{Server, Site, Website};

const PASSWORD: &str = "mirror-pass-0123";

#[test]
fn a_preset_allows_its_hosts_and_a_note_names_it() {
    let (site, upstream) = (Site::new(), Website::plain());
    let set_up = "echo 'hosts: files' > ~/nss && mount --bind ~/nss /etc/nsswitch.conf";
    let serve = |flag| {
        let mut command =
            site.unshared("-Urm", set_up, &["serve", "--port=0", "--tools=all", flag]);
        command.env("https_proxy", format!("http://127.0.0.1:{}", upstream.port));
        Server::start(&site, command)
    };
    // The host's own proxy stands in for the internet.
    let get = tunnel("files.pythonhosted.org:443");
    assert_contains!(
        serve("--allow-net=@npm").exec(&get),
        "every host of that service with --allow-net @pypi]"
    );
    assert_eq!(upstream.connections(), 0);
    for flag in ["--allow-net=@pypi", "--allow-net=@packages"] {
        assert_contains!(serve(flag).sh(&get), "200 Connection established");
    }
    assert_contains!(
        site.refusal(&["--allow-net=@pipy"]),
        "--allow-net @pipy: unknown preset; use one of: pypi, npm"
    );
}

#[test]
fn a_preset_does_not_widen_a_limit_on_one_of_its_hosts() {
    let site = Site::new();
    site.configure("{network: {allow: ['@cargo', {host: 'static.crates.io', methods: ['GET']}]}}");
    let claims = site.serve(&[]).send("POST", "/tools/explain", &[], r#"{"tool": "exec"}"#).json();
    assert_eq!(claims["network"], json!(["static.crates.io (GET)", "index.crates.io:443"]));
}

#[test]
fn a_mirror_is_followed_and_its_login_is_added_only_to_downloads() {
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("me:{PASSWORD}")));
    let bearer = format!("Bearer {PASSWORD}");
    for (preset, file, text, shows_url, header) in [
        ("pypi", ".config/pip/pip.conf", "\u{FEFF}[global]\r\nindex-url: http://me:PASS@HOST/echo/simple\r\n", "echo $PIP_INDEX_URL $UV_DEFAULT_INDEX", &basic),
        ("pypi", ".config/uv/uv.toml", "[[index]]\nurl = 'http://me:PASS@HOST/echo/'\ndefault = true", "echo $UV_DEFAULT_INDEX", &basic),
        ("npm", ".npmrc", "registry=http://HOST/echo/\n//HOST/:_authToken=PASS # mine", "echo $npm_config_registry", &bearer),
        ("npm", ".npmrc", "@own:registry=http://HOST/echo/\n//HOST/echo/:_authToken=PASS", "cat $npm_config_globalconfig", &bearer),
        (
            "cargo",
            ".cargo/config.toml",
            "source.crates-io.replace-with = 'own'\n[registries.own]\nindex = 'sparse+http://HOST/echo/'\ntoken = 'Bearer PASS'",
            "cat /.cargo/config.toml",
            &bearer,
        ),
        ("go", ".config/go/env", "GOPROXY=http://me:PASS@HOST/echo,direct", "echo $GOPROXY", &basic),
        (
            "maven",
            ".m2/settings.xml",
            "<settings><servers><server><id>a</id><username>me</username><password>PASS</password></server></servers>
             <mirrors><mirror><id>a</id><mirrorOf>*</mirrorOf><url>http://HOST/echo</url></mirror></mirrors></settings>",
            "cat ~/.m2/settings.xml",
            &basic,
        ),
    ] {
        let (site, mirror) = (Site::new(), Website::plain());
        let host = format!("mirror.localhost:{}", mirror.port);
        site.put(&format!("~/{file}"), text.replace("HOST", &host).replace("PASS", PASSWORD));
        let mut command = site.serve_command(&[&format!("--allow-net=@{preset}")]);
        command.env_remove("CARGO_HOME");
        let server = Server::start(&site, command);
        assert_contains!(server.sh(shows_url), format!("http://{host}/echo"));

        let echoed = fetch(&server, &format!("GET http://{host}/echo/file"));
        assert_contains!(mirror.requests(), header);
        for (method, path) in [("PUT", "/echo/file"), ("GET", "/keys"), ("GET", "/echo/%2e%2e/keys")] {
            assert_contains!(fetch(&server, &format!("{method} http://{host}{path}")), " 200 ");
            assert_lacks!(mirror.requests().to_lowercase(), "authorization");
        }
        let inside = server.exec(&format!("env; {shows_url}; grep -rsI mirror-pass ~ /.npmrc /.cargo"));
        assert!(![echoed, inside, server.banner.clone()].concat().contains(PASSWORD), "{preset}");
    }
}

#[test]
fn a_projects_own_settings_name_no_mirror_and_a_broken_file_is_named() {
    let site = Site::new();
    site.put(".npmrc", "registry=http://agent.test/");
    assert_lacks!(site.serve(&["--allow-net=@npm"]).banner, "agent.test");
    site.put("~/.npmrc", "registry=http://agent.test/");
    assert_contains!(site.serve(&["--allow-net=@npm"]).banner, "agent.test:80");
    site.put("~/.m2/settings.xml", "<settings>\n<a></b>");
    assert_contains!(
        site.refusal(&["--allow-net=@maven"]),
        "@maven: ~/.m2/settings.xml:2: it is not valid XML"
    );
}

#[test]
fn each_registry_of_a_host_gets_its_own_login_in_the_place_of_the_clients() {
    let (site, mirror) = (Site::new(), Website::plain());
    let host = format!("mirror.localhost:{}", mirror.port);
    let scope = |name| {
        format!(
            "@{name}:registry=http://{host}/{name}/\n//{host}/{name}/:_authToken=token-of-{name}\n"
        )
    };
    site.put("~/.npmrc", scope("a") + &scope("b"));
    site.serve(&["--allow-net=@npm"])
        .sh(&format!("curl -sS --noproxy '' -H 'Authorization: none' http://{host}/b/package"));
    let request = mirror.requests();
    assert_contains!(request, "token-of-b");
    assert_lacks!(request, "token-of-a");
    assert_lacks!(request, "none");
}

#[test]
fn a_login_in_an_odd_url_stays_outside() {
    let site = Site::new();
    site.put("~/.config/go/env", format!("GOPROXY=me:{PASSWORD}@mirror.test/go|direct"));
    assert_eq!(
        site.serve(&["--allow-net=@go"]).sh("echo $GOPROXY"),
        "https://mirror.test/go|direct\n"
    );
    site.put("~/.config/go/env", "GOPROXY=https://me:pass/word@mirror.test/go");
    assert_contains!(site.refusal(&["--allow-net=@go"]), "whose login cannot be kept outside");

    let serve = |url: &str| {
        site.put("~/.config/pip/pip.conf", format!("[global]\nindex-url = {url}"));
        site.serve(&["--allow-net=@pypi", "--mount=~/.config/pip:/pip"])
    };
    assert_contains!(serve("http://mirror.test/").read("/pip/pip.conf"), "mirror.test");
    assert_lacks!(serve("http://me:dG9rZW4=@mirror.test/").exec("cat /pip/pip.conf"), "dG9rZW4");
    assert_eq!(serve("http://me@mirror.test/").sh("echo $PIP_INDEX_URL"), "http://mirror.test/\n");
}
