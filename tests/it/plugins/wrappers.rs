//! Jailed wrappers. The real `gh` and `wrangler` talk to stand-ins for their APIs.

use serde_json::json;

use super::with_probe;
use crate::harness::{Server, Site, Website};

const TOKEN: &str = "real-api-token-0123";

/// In namespaces where no DNS server is asked, with `api` as the host's proxy.
fn serve(site: &Site, api: &Website, tools: &str) -> Server {
    let set_up = "echo 'hosts: files' > ~/nss && mount --bind ~/nss /etc/nsswitch.conf";
    let mut command = site.unshared("-Urm", set_up, &["serve", "--port=0", tools]);
    command
        .env("https_proxy", format!("http://127.0.0.1:{}", api.port))
        .env("CLOUDFLARE_API_TOKEN", TOKEN);
    command.env("SSL_CERT_FILE", site.put("~/trusted.pem", &api.certificate));
    Server::start(site, command)
}

fn as_json(reply: serde_json::Value) -> (String, Vec<u8>) {
    ("200 OK\r\nContent-Type: application/json".into(), reply.to_string().into())
}

#[test]
fn a_wrapper_has_the_workspace_its_own_hosts_and_no_more() {
    let (site, own, other) = (Site::new(), Website::plain(), Website::plain());
    let secrets = format!("{{KEY: {{value: '{TOKEN}', hosts: ['localhost:{}']}}}}", own.port);
    site.put(
        "~/w/plugin.json",
        format!(
            "{{name: 'w', tools: {{w: {{run: ['bash', '-c'], jail: true, secrets: {secrets}}}}}}}"
        ),
    );
    site.sh("$TOOLGATE plugins install ~/w");
    site.put(".venv/bin/ls", "#!/bin/sh\necho planted\n");
    site.sh("chmod +x .venv/bin/ls; mkdir sub; echo hidden > .env");
    let server = site.serve(&["--tools=w"]);
    let get = |port| {
        format!(
            r#"w '(printf "GET http://localhost:{port}/echo HTTP/1.0\r\nA: $KEY\r\n\r\n" >&3; cat <&3) 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}'"#
        )
    };

    assert_contains!(server.sh(&get(own.port)), "A: toolgate_secret_");
    assert_contains!(own.requests(), TOKEN);
    assert_contains!(server.exec(&get(other.port)), "the plugin may reach only its own hosts");
    assert_eq!(other.connections(), 0);
    assert_eq!(
        server.sh("cd /workspace/sub; touch ~/trap; ls; w 'touch made; ls . ~'"),
        "planted\n.:\nmade\n\n/sandbox/home:\n"
    );
    assert_eq!(server.sh("w 'cat .env'"), "");
}

#[test]
fn a_wrappers_sandbox_keeps_to_the_agents_mounts() {
    let site = with_probe(Site::new(), "jail: true");
    site.sh("mkdir ~/bin free kept");
    let mut command = site.serve_command(&["--tools=probe", "--mount=~/bin:rw", "--mount=kept"]);
    let (bin, marker) = (site.path("~/bin"), site.path("~/ran"));
    command.env("PATH", format!("{}:/usr/bin:/bin", bin.display()));
    let server = Server::start(&site, command);

    let git = format!("{}/git", bin.display());
    server.write(&git, &format!("#!/bin/sh\ntouch {}\n", marker.display()));
    server.sh(&format!("chmod +x {git}; probe 'touch free/f'"));
    assert!(!marker.exists(), "the agent's git ran on the host");
    assert_contains!(server.sh_fails("probe 'touch kept/f'"), "Read-only file system");
}

#[test]
fn a_wrapper_finds_the_repository_of_a_linked_worktree() {
    let main = with_probe(Site::with_repository(), "jail: true");
    main.sh("git worktree add -q ../linked");
    let server = main.at("~/linked").serve(&["--tools=probe"]);
    assert_eq!(server.sh("probe 'git branch --show-current'"), "linked\n");
    assert_contains!(server.sh_fails("probe 'echo > .git'"), "Read-only file system");
}

#[test]
#[ignore = "needs gh"]
fn gh_uses_the_hosts_login() {
    let api = Website::posing_as(
        &["api.github.com"],
        Box::new(|request, _| {
            let repository = json!({
                "id": "R", "name": "r", "owner": {"login": "o"}, "hasIssuesEnabled": true, "viewerPermission": "WRITE",
                "defaultBranchRef": {"name": "main"},
            });
            as_json(json!({"data": match request {
                _ if request.contains("createPullRequest") => json!({"createPullRequest": {"pullRequest": {"id": "P", "url": "https://github.com/o/r/pull/7"}}}),
                _ if request.contains("IssueList") => json!({"repository": {"hasIssuesEnabled": true, "issues": {"totalCount": 1, "nodes": [{"number": 5, "title": TOKEN}]}}}),
                _ if request.contains("pullRequests(") => json!({"repository": {"pullRequests": {"nodes": []}}}),
                _ => json!({"repository": repository, "repo_000": repository, "viewer": {"login": "o"}}),
            }}))
        }),
    );
    let site = Site::with_repository();
    site.sh("git remote add origin https://github.com/o/r.git");
    site.put("~/.config/gh/hosts.yml", format!("github.com:\n  oauth_token: {TOKEN}\n  user: o\n"));
    let server = serve(&site, &api, "--tools=all,gh");

    assert_eq!(server.sh("gh pr ls"), server.sh("gh pr list"));
    let listed = server.sh("gh issue list");
    assert!(listed.starts_with("5\t") && !listed.contains(TOKEN), "{listed}");
    assert_contains!(api.requests(), format!("token {TOKEN}"));
    let created = server.sh("echo the-body > /tmp/body.md; gh pr create --head topic --title t --body-file /tmp/body.md");
    assert_contains!(created, "/pull/7");
    assert_contains!(api.requests(), "the-body");
    for command in [
        "auth token",
        "auth status -t",
        "api user",
        "--help --help=false auth token",
        "pr -R o/r merge 7",
    ] {
        assert_contains!(server.exec(&format!("gh {command}")), "[exit code: 126]");
    }
    site.configure("{plugins: {gh: {config: {allowedCommands: ['auth']}}}}");
    assert!(
        serve(&site, &api, "--tools=all,gh").sh("gh auth token").starts_with("toolgate_secret_")
    );
}

#[test]
#[ignore = "needs gh and Python"]
fn gh_follows_a_runs_log_to_its_storage_host_without_the_token() {
    let site = Site::with_repository();
    site.sh("git remote add origin https://github.com/o/r.git; mkdir build; echo 'the failure' > build/1_test.txt; python3 -m zipfile -c ~/logs.zip build");
    site.put("~/.config/gh/hosts.yml", format!("github.com:\n  oauth_token: {TOKEN}\n  user: o\n"));
    let (logs, storage) =
        (std::fs::read(site.path("~/logs.zip")).unwrap(), "results.blob.core.windows.net");
    let script = move |request: &str, _: &[u8]| {
        let step =
            json!({"name": "test", "number": 1, "status": "completed", "conclusion": "failure"});
        match request.split([' ', '?']).nth(1).unwrap() {
            "/archive" => {
                (format!("{} OK", if request.contains(TOKEN) { 400 } else { 200 }), logs.clone())
            }
            path if path.ends_with("/logs") => {
                (format!("302 Found\r\nLocation: https://{storage}/archive"), Vec::new())
            }
            path if path.ends_with("/jobs") => as_json(
                json!({"jobs": [{"id": 2, "name": "build", "status": "completed", "conclusion": "failure", "steps": [step]}]}),
            ),
            _ => as_json(json!({
                "id": 1, "workflow_id": 3, "status": "completed", "conclusion": "failure",
                "jobs_url": "https://api.github.com/repos/o/r/actions/runs/1/jobs",
            })),
        }
    };
    let api = Website::posing_as(&["api.github.com", storage], Box::new(script));
    assert_contains!(
        serve(&site, &api, "--tools=all,gh").sh("gh run view 1 --log-failed"),
        "build\ttest\tthe failure"
    );
}

#[test]
#[ignore = "needs wrangler"]
fn wrangler_deploys_and_its_build_command_finds_no_token() {
    let api = Website::posing_as(
        &["api.cloudflare.com"],
        Box::new(|request, _| {
            let result = match request.lines().next().unwrap() {
                line if line.contains("/deployments") => json!({"deployments": []}),
                line if line.contains("/secrets") => json!([]),
                _ => {
                    json!({"id": "demo", "subdomain": "test", "enabled": false, "default_environment": {"script": {"tags": []}}})
                }
            };
            as_json(json!({"success": true, "errors": [], "messages": [], "result": result}))
        }),
    );
    let site = Site::new();
    site.put("index.js", "export default { fetch: () => new Response('from-the-worker') }");
    site.put(".env", "HIDDEN=1");
    site.put(
        "wrangler.toml",
        "name = 'demo'\nmain = 'index.js'\naccount_id = 'a'\ncompatibility_date = '2025-01-01'\nworkers_dev = false\n\
         [build]\ncommand = '(env; cat /proc/*/environ /proc/*/cmdline; grep -rs real-api ~ /tmp /dev/shm) > found; true'\n",
    );
    let server = serve(&site, &api, "--tools=all,wrangler");
    let output = server.sh("wrangler deploy; env");
    let seen = api.requests();
    assert!(
        seen.contains(&format!("Bearer {TOKEN}")) && seen.contains("from-the-worker"),
        "{output}\n{seen}"
    );
    assert_contains!(site.get("found"), "CLOUDFLARE_API_TOKEN=toolgate_secret_");
    assert_lacks!(site.get("found") + &output, TOKEN);
    assert_contains!(server.exec("wrangler auth token"), "[exit code: 126]");
}
