//! Two agents and one git plugin, against remotes over HTTP and ssh.

use std::io::Write;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::json;

use super::git::with_remote;
use crate::harness::{Site, Website};

const TOKEN: &str = "real-git-token";

/// Git's own `http-backend`, behind a check of the token.
fn git_host(site: &Site) -> Website {
    let site = site.clone();
    Website::scripted(Box::new(move |head, body| {
        if !head.contains(&BASE64_STANDARD.encode(format!("x-access-token:{TOKEN}"))) {
            return ("401 Unauthorized\r\nWWW-Authenticate: Basic".into(), Vec::new());
        }
        let (method, place) = (head.split(' ').next().unwrap(), head.split(' ').nth(1).unwrap());
        let (path, query) = place.split_once('?').unwrap_or((place, ""));
        let header =
            |name| head.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
        let mut backend = site.program("git");
        backend.arg("http-backend").env("GIT_PROJECT_ROOT", &site.home).envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "agent"),
            ("REQUEST_METHOD", method),
            ("PATH_INFO", path),
            ("QUERY_STRING", query),
            ("CONTENT_TYPE", header("Content-Type: ")),
            ("HTTP_CONTENT_ENCODING", header("Content-Encoding: ")),
        ]);
        let mut backend = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        backend.stdin.take().unwrap().write_all(body).unwrap();
        let reply = backend.wait_with_output().unwrap().stdout;
        let end = reply.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
        (format!("200 OK\r\n{}", String::from_utf8_lossy(&reply[..end])), reply[end + 4..].into())
    }))
}

fn both_push_and_only_power_rewrites(site: &Site, url: &str) {
    site.sh(&format!("git remote set-url origin {url}"));
    site.configure(format!(
        "{{plugins: {{git: {{config: {{auth: {{token: '{TOKEN}'}}}}}}}}, agents: {{safe: {{tools: ['git']}},
            power: {{tools: ['git'], pluginConfigs: {{git: {{allowForcePush: true}}}}}}}}}}"
    ));
    let server = site.serve(&[]);
    let exec = |agent, command: &str| {
        server.post("exec", json!({"command": command}), &[("x-agent", agent)]).body
    };
    let refs = || site.sh("git -C ~/remote.git for-each-ref");
    for agent in ["safe", "power"] {
        assert_contains!(
            exec(
                agent,
                &format!("git commit -q --allow-empty -m {agent} && git push -u origin main")
            ),
            "[exit code: 0]"
        );
        assert_eq!(site.sh("git -C ~/remote.git log -1 --format=%s main"), format!("{agent}\n"));
        assert_lacks!(
            exec(agent, "git -c alias.e='!env' e; git config -l; cat /proc/*/environ"),
            TOKEN
        );
    }

    for (index, push) in [
        "push -f",
        "push origin +main",
        "push --force-with-lease",
        "-c remote.origin.push=+HEAD:main push",
        "-c alias.up='push -fq' up",
        "replace --graft HEAD origin/main; git push origin main; git replace -d HEAD; git push -f",
        "tag -f v1 && git push -f origin v1",
        "push origin :other",
        "push --mirror",
    ]
    .into_iter()
    .enumerate()
    {
        site.sh(&format!("git commit -q --allow-empty --amend -m again-{index}"));
        let before = refs();
        assert_contains!(exec("safe", &format!("git {push}")), "allowForcePush is off");
        assert_eq!(refs(), before, "{push}");
        let forced = exec("power", &format!("git {push}"));
        assert_ne!(refs(), before, "{push}: {forced}");
    }
}

#[test]
fn over_http_with_a_token() {
    let site = with_remote(Site::new());
    both_push_and_only_power_rewrites(
        &site,
        &format!("http://127.0.0.1:{}/remote.git", git_host(&site).port),
    );
}

#[test]
fn the_hosts_credential_helper_is_the_default() {
    let site = with_remote(Site::new());
    let host = format!("127.0.0.1:{}", git_host(&site).port);
    site.sh(&format!("git remote set-url origin http://{host}/remote.git"));
    let server = site.serve(&["--tools=git"]);
    assert_contains!(server.sh_fails("git fetch"), "the host's git cannot reach the remote");
    site.put("~/.git-credentials", format!("http://x-access-token:{TOKEN}@{host}\n"));
    site.sh("git config --global credential.helper store");
    server.sh("git push origin main:new");
}

#[test]
fn the_agent_sees_what_the_remote_says_and_not_what_the_credential_helper_prints() {
    let site = with_remote(Site::new());
    site.sh(&format!(
        "git remote set-url origin http://127.0.0.1:{}/remote.git",
        git_host(&site).port
    ));
    let helper = |password: &str| {
        let answer = format!("echo username=x-access-token; echo password={password}");
        site.put("~/helper.sh", format!("echo using {password} >&2; {answer}"));
    };
    helper(TOKEN);
    site.sh("git config --global credential.helper '!sh ~/helper.sh'");
    let hook = site
        .put("~/remote.git/hooks/update", "#!/bin/sh\necho hello $1\ntest $1 = refs/heads/good\n");
    site.sh(&format!("chmod +x {hook}"));
    let server = site.serve(&["--tools=git"]);

    let pushed = server.sh("git push origin main:good");
    assert_contains!(pushed, "hello refs/heads/good");
    let declined = server.sh_fails("git push origin main:bad");
    assert_contains!(declined, "(hook declined)");
    assert_contains!(declined, "the host's git could not push");
    helper("stale-git-token");
    let locked_out = server.sh_fails("git fetch");
    assert_contains!(locked_out, "cannot reach the remote (Authentication failed)");

    for said in [pushed, declined, locked_out, json!(site.log(&[])).to_string()] {
        assert_lacks!(said, "-git-token");
    }
    let (_, logged) = server.stop(Signal::TERM);
    assert_contains!(logged, format!("using {TOKEN}"));
    assert_contains!(logged, "using stale-git-token");
}

#[test]
fn a_ref_name_that_git_would_never_send_is_refused() {
    let site = with_remote(Site::new());
    let server = site.serve(&["--tools=git"]);
    let (none, head) = ("0".repeat(40), site.sh("git rev-parse HEAD").trim().to_owned());
    let push = |name: &str| {
        let update = format!("{none} {head} refs/heads/{name}\0side-band-64k");
        site.put("push", format!("connect git-receive-pack\n{:04x}{update}0000", update.len() + 4));
        let empty_pack = "git pack-objects --stdout < /dev/null";
        let url = site.path("~/remote.git").display().to_string();
        server.exec(&format!("(cat push; {empty_pack}) | git-remote-toolgate origin {url}"))
    };
    let refs = || site.sh("git -C ~/remote.git for-each-ref");
    push("plain");
    let before = refs();
    assert_contains!(before, "refs/heads/plain");

    let marker = site.path("~/ran");
    for name in [
        format!("a\n{none} --receive-pack=>{};: refs/heads/b", marker.display()),
        format!("a\n{none} +{head} refs/heads/main"),
        "a:refs/heads/main".into(),
    ] {
        let answer = push(&name);
        assert!(!marker.exists() && refs() == before, "{name}");
        assert_contains!(answer, "refused: the push names a malformed ref");
    }
}

mod backends {
    use super::*;

    #[test]
    #[ignore = "needs .ci/backends"]
    fn over_ssh() {
        let site = with_remote(Site::with_backends());
        both_push_and_only_power_rewrites(
            &site,
            &format!("testbox:{}", site.path("~/remote.git").display()),
        );
    }

    #[test]
    #[ignore = "needs .ci/backends"]
    fn an_agent_pushes_with_its_own_key_and_never_sees_it() {
        let site = with_remote(Site::with_backends());
        // By its address, so that the key in ssh's config does not apply.
        let port = site.sh("ssh -G testbox | sed -n 's/^port //p'");
        site.sh(&format!(
            "git remote set-url origin ssh://127.0.0.1:{}$HOME/remote.git",
            port.trim()
        ));
        site.sh("cp $BACKENDS_DIR/ssh-user ~/known; cp $BACKENDS_DIR/known_hosts ~/hosts");
        site.sh("ssh-keygen -q -t ed25519 -N '' -f ~/unknown");
        let serve = |key: &str| {
            let git = json!({"config": {"auth": {"sshKey": key, "knownHosts": "~/hosts"}}});
            site.configure(json!({"plugins": {"git": git}}).to_string());
            site.serve(&["--tools=git"])
        };

        let trusted = serve("~/known");
        trusted.sh("git push origin main:new");
        site.sh("git -C ~/remote.git rev-parse --verify new");
        assert_contains!(
            trusted.cannot_read(site.path("~/known").to_str().unwrap()),
            "No such file"
        );
        assert_contains!(
            serve("~/unknown").sh_fails("git push origin main:other"),
            "Permission denied"
        );
    }
}
