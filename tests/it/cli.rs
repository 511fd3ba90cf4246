use crate::harness::{Server, Site, stderr, stdout};

#[test]
fn start_up_says_where_it_listens_and_what_tools_can_reach() {
    let site = Site::with_repository();
    let banner = site.serve(&["--mount", "/usr/share", "--hide", "*.pem"]).banner.clone();
    let workspace = site.workspace.display();
    for line in [
        "toolgate is listening on http://127.0.0.1:",
        "  tools     read_file, file_glob_search, ",
        "  runtime   sandbox (namespaces, Landlock, seccomp)\n",
        &format!("  writes    {workspace}, private home and temporary folders\n"),
        "  reads     /usr/share, ",
        "*.pem",
        "  frozen    .claude, .codex, .cursor, .gemini, .git/commondir, .git/config, ",
        "  network   none\n",
    ] {
        assert_contains!(banner, line);
    }
    assert_contains!(site.serve(&["--read-only"]).banner, "  writes    nothing\n");
    assert_contains!(site.serve(&["--unsecure"]).banner, "host (no isolation)");
}

#[test]
fn an_unknown_name_stops_start_up_and_nothing_runs() {
    let site = Site::new();
    assert_contains!(
        site.refusal(&["--tools", "reed"]),
        "unknown tool \"reed\"\nhint: the tools are: all, read_file"
    );
    let touch = |runtime| {
        site.toolgate(&["run", "--tools-runtime", runtime, "--", "touch", runtime])
            .output()
            .unwrap()
    };
    assert!(touch("host").status.success());
    assert_contains!(stderr(&touch("sandbx")), "unknown tool runtime: sandbx");
    assert_eq!(site.sh("ls"), "host\n");
}

#[test]
fn what_the_host_runtime_cannot_enforce_stops_start_up() {
    let site = Site::new();
    for flag in ["--hide=x", "--mount=/usr", "--memory=1g", "--user=1"] {
        let name = flag.split('=').next().unwrap();
        assert_contains!(site.refusal(&["--unsecure", flag]), format!("cannot enforce {name}"));
    }
    assert_contains!(site.refusal(&["--unsecure", "--tools-runtime=sandbox"]), "contradicts");
    assert_contains!(
        site.refusal(&["--unsecure", "--workspace=none"]),
        "cannot be without its files"
    );
}

#[test]
fn a_bad_name_or_a_missing_or_planted_client_is_named_and_nothing_runs() {
    let site = Site::new();
    site.put("bin/docker", "#!/bin/sh\n: > ~/ran\n");
    site.sh("chmod +x bin/docker");
    for (runtime, message) in [
        ("ssh:-oProxyCommand=x", "invalid ssh target: -oProxyCommand=x"),
        ("docker-container:-x", "invalid container id: -x"),
        ("docker:--privileged", "invalid image: --privileged"),
        ("k8s-pod:a/-b", "invalid pod name: -b"),
        ("podman:x", "podman is not installed"),
        ("k8s:x", "kubectl is not installed"),
        ("docker:x", "which the agent can write"),
    ] {
        let mut run =
            site.toolgate(&["run", "--tools-runtime", runtime, "--", "/bin/touch", "ran"]);
        assert_contains!(stderr(&run.env("PATH", site.path("bin")).output().unwrap()), message);
    }
    assert!(!site.path("ran").exists() && !site.path("~/ran").exists());
}

/// AppArmor cannot be turned on for a test, so its setting and its parser are stand-ins.
#[test]
fn doctor_fix_installs_a_profile_only_where_apparmor_is_in_the_way() {
    let site = Site::new();
    site.put("~/sbin/apparmor_parser", "#!/bin/sh\necho \"$@\" > ~/loaded\n");
    site.sh("chmod +x ~/sbin/*; mkdir -p ~/etc/apparmor.d ~/kernel");
    let set_up = "mount --bind ~/kernel /proc/sys/kernel && mount --bind ~/etc /etc && mount --bind ~/sbin /usr/sbin";
    let fix = |setting| {
        site.put("~/kernel/apparmor_restrict_unprivileged_userns", setting);
        stdout(&site.unshared("-rm", set_up, &["doctor", "--fix"]).output().unwrap())
    };
    assert_contains!(fix("0"), "AppArmor is not in the way");
    assert!(!site.path("~/loaded").exists());
    assert_contains!(fix("1"), "installed /etc/apparmor.d/toolgate");
    assert_eq!(site.get("~/loaded"), "--replace /etc/apparmor.d/toolgate\n");
    assert_contains!(
        site.get("~/etc/apparmor.d/toolgate"),
        "/toolgate\" flags=(unconfined) {\n  userns,"
    );
}

#[test]
fn the_home_folder_is_a_workspace_only_by_name() {
    let site = Site::new();
    assert_eq!(site.at("~/").serve(&["--workspace", "~"]).sh("ls"), "project\n");
    for folder in ["~/", "/"] {
        assert_contains!(site.at(folder).refusal(&[]), "no default workspace");
    }
    site.put("file", "");
    assert_contains!(site.refusal(&["--workspace", "file"]), "Not a directory");
    assert_contains!(site.refusal(&["--workspace", "gone"]), "cannot use the workspace gone");
}

#[test]
fn a_flag_beats_its_variable() {
    let site = Site::new();
    let banner = |variable: (&str, &str), flags: &[&str]| {
        let mut command = site.serve_command(flags);
        command.env(variable.0, variable.1);
        Server::try_start(&site, command).map_or_else(|error| error, |server| server.banner.clone())
    };
    let (sandbox, host) = ("runtime   sandbox", "runtime   host");
    assert_contains!(banner(("TOOLGATE_UNSECURE", "1"), &[]), host);
    assert_contains!(banner(("TOOLGATE_UNSECURE", "0"), &[]), sandbox);
    assert_contains!(banner(("TOOLGATE_UNSECURE", "maybe"), &[]), "invalid value 'maybe'");
    assert_contains!(banner(("TOOLGATE_UNSECURE", "1"), &["--tools-runtime=sandbox"]), sandbox);
    assert_contains!(banner(("TOOLGATE_TOOLS_RUNTIME", "sandbox"), &["--unsecure"]), host);
}

#[test]
fn state_of_a_later_format_is_refused_and_left_alone() {
    let site = Site::new();
    site.serve(&[]);
    assert_eq!(site.get("~/.local/state/toolgate/format"), "1\n");
    site.put("~/.local/state/toolgate/format", "99\n");
    assert_contains!(site.refusal(&[]), "has format \"99\"");
    assert_eq!(site.get("~/.local/state/toolgate/format"), "99\n");
}

#[test]
fn doctor_tries_the_sandbox_and_says_how_to_fix_it() {
    let site = Site::new();
    let healthy = site.sh("\"$TOOLGATE\" doctor");
    assert_contains!(healthy, "sandbox   works");
    assert_contains!(healthy, "git       works inside: git version");
    assert!(site.log(&[]).is_empty());
    assert_has!(site.last_call(), {"caller": "doctor"});

    let forbid = "echo 0 > /proc/sys/user/max_user_namespaces";
    let without_namespaces = |args: &[&str]| site.unshared("-r", forbid, args).output().unwrap();
    let doctor = without_namespaces(&["doctor"]);
    assert_contains!(stdout(&doctor), "sysctl user.max_user_namespaces");
    let run = without_namespaces(&["run", "--tools-runtime=sandbox", "touch", "ran"]);
    assert_contains!(stderr(&run), "cannot create namespaces");
    assert!(run.status.code() == Some(125) && !site.path("ran").exists());
}

#[test]
fn completions_complete() {
    let script = r#""$TOOLGATE" completions bash > script
        bash -c '. ./script; COMP_WORDS=(toolgate serve --confine); COMP_CWORD=2
                 _toolgate toolgate --confine serve; echo "${COMPREPLY[@]}"'"#;
    assert_eq!(Site::new().sh(script), "--confine-reads\n");
}
