use crate::harness::Site;

#[test]
fn a_mount_is_read_only_unless_it_says_rw() {
    let site = Site::new();
    let file = site.put("~/data/f", "data\n");
    let writable = site.serve(&["--mount", "../data:rw"]);
    writable.write(&file, "written\n");
    assert_eq!(site.get("~/data/f"), "written\n");

    let sandbox = site.serve(&["--mount", "../data", "--mount", "~/data:/mnt/data:ro"]);
    for path in [&file, "/mnt/data/f"] {
        assert_eq!(sandbox.read(path), "written\n");
        assert_contains!(sandbox.cannot_write(path), "Read-only file system");
        assert_contains!(sandbox.sh_fails(&format!("chmod 777 {path}")), "Read-only file system");
    }
}

#[test]
fn a_dotfile_of_the_users_home_also_shows_in_the_private_one() {
    let site = Site::new();
    site.put("~/.toolrc", "setting\n");
    assert_eq!(site.serve(&["--mount", "~/.toolrc"]).sh("cat ~/.toolrc"), "setting\n");
    assert_lacks!(site.serve(&[]).exec("cat ~/.toolrc"), "setting");
}

#[test]
fn part_of_the_workspace_can_be_made_read_only() {
    let site = Site::new();
    site.put("vendor/f", "a\n");
    let sandbox = site.serve(&["--mount", "vendor"]);
    sandbox.write("f", "b\n");
    for path in ["vendor/f", "/workspace/vendor/f"] {
        assert_contains!(sandbox.cannot_write(path), "Read-only file system");
    }
}

#[test]
fn a_mount_that_cannot_be_made_stops_start_up() {
    let site = Site::new();
    site.sh("mkdir ~/data there && ln -s ~/data link");
    site.serve(&["--mount", "~/data:/workspace/there"]);
    assert_contains!(
        site.refusal(&["--mount", "~/data:/workspace/new"]),
        "would have to be created"
    );
    assert!(!site.path("new").exists());
    assert_contains!(site.refusal(&["--mount", "gone"]), "cannot mount gone: No such file");
    assert_contains!(site.refusal(&["--mount", "link"]), "a link that the agent can change");
    assert_contains!(site.refusal(&["--mount", "a:b"]), "expected PATH[:DEST][:rw]");
    assert_contains!(site.refusal(&["--mount", "/"]), "the sandbox needs /");
}

#[test]
fn with_no_workspace_nothing_of_the_project_shows() {
    let site = Site::new();
    let file = site.put("f", "a\n");
    assert_eq!(site.serve(&[]).read(&file), "a\n");
    let sandbox = site.serve(&["--workspace", "none"]);
    assert_contains!(sandbox.cannot_read(&file), "No such file");
    assert_eq!(sandbox.sh("touch new; pwd; ls"), "/workspace\nnew\n");
}

#[test]
fn a_workspace_is_not_reached_by_a_link_that_the_agent_can_change() {
    let site = Site::new();
    site.put("~/private/key", "SECRET\n");
    site.sh("mkdir ~/src; ln -s ~/private ~/src/project");
    assert_eq!(site.serve(&["--workspace=~/src/project"]).read("key"), "SECRET\n");
    assert_contains!(
        site.refusal(&["--workspace=~/src/project", "--mount=~/src:rw"]),
        "src/project leads to the workspace, and is a link that the agent can change"
    );
}

#[test]
fn the_agent_cannot_move_a_mount_or_steer_the_next_runs() {
    let site = Site::new();
    site.sh("mkdir -p sub/vendor elsewhere ~/.kit/lib; touch ~/.kit/lib/f; ln -s elsewhere link");
    site.serve(&[]).sh("mkdir ~/.kit; ln -s $PWD/elsewhere ~/.kit/lib");
    let sandbox = site.serve(&["--mount=sub/vendor", "--mount=~/.kit/lib", "--hide=*.pem"]);
    sandbox.sh("touch sub/f; ln sub/f f");
    assert_eq!(sandbox.sh("ls elsewhere; echo and; ls ~/.kit/lib"), "and\nf\n");
    for folder in ["sub", "~/.kit"] {
        assert_contains!(sandbox.sh_fails(&format!("mv {folder} {folder}2")), "busy");
    }
    assert_contains!(
        site.refusal(&["--mount=~/.kit:/workspace/link"]),
        "link is a link that the agent can change"
    );
}
