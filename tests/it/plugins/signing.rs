//! The git plugin signs with the user's key, which no sandbox shows.

use crate::harness::Site;

fn with_ssh_key() -> Site {
    let site = Site::with_repository();
    site.sh(
        "ssh-keygen -qN '' -t ed25519 -f ~/key; echo \"$(git config user.email) $(cat ~/key.pub)\" > ~/signers
        git config --global gpg.format ssh; git config --global user.signingKey '~/key'
        git config --global gpg.ssh.allowedSignersFile ~/signers; git config --global commit.gpgSign true",
    );
    site
}

const WORK: &str =
    "set -e; git switch -qc topic; git commit -q --allow-empty -m one; git tag -sm release v1
    git switch -q main; git commit -q --allow-empty -m two; git merge -q --no-edit v1";
const VERIFY: &str = "git verify-commit main main^ topic && git verify-tag v1";

#[test]
#[ignore = "needs ssh-keygen"]
fn commits_and_tags_are_signed_with_an_ssh_key() {
    let site = with_ssh_key();
    let server = site.serve(&["--tools=git"]);
    server.sh(WORK);
    site.sh(VERIFY);
    assert_contains!(site.says(&["log", "--tool=git", "--json"]), r#"["sign","tag","release"]"#);
    assert_contains!(
        server.sh_fails(&format!("cat {}", site.path("~/key").display())),
        "No such file"
    );
    server.sh("git commit -q --allow-empty --no-gpg-sign -m plain");
    assert_eq!(site.sh("git log -1 --format=%G?"), "N\n");
}

#[test]
#[ignore = "needs GPG"]
fn commits_and_tags_are_signed_with_a_gpg_key() {
    let site = Site::with_repository();
    site.sh("gpg -q --batch --passphrase '' --quick-gen-key \"A <$(git config user.email)>\" ed25519; git config --global commit.gpgSign true");
    site.serve(&["--tools=git"]).sh(WORK);
    site.sh(&format!("{VERIFY}; signed=$?; gpgconf --kill all; exit $signed"));
}

#[test]
#[ignore = "needs ssh-keygen"]
fn nothing_else_is_signed_and_the_agent_chooses_no_key() {
    let site = with_ssh_key();
    site.sh("ssh-keygen -qN '' -t ed25519 -f ~/other");
    let (server, other) =
        (site.serve(&["--tools=git"]), site.path("~/other").display().to_string());
    assert_contains!(
        server.sh("git cat-file commit HEAD | toolgate-git-sign"),
        "BEGIN SSH SIGNATURE"
    );
    assert_contains!(
        server.sh_fails("echo 'I owe you' | toolgate-git-sign"),
        "only a commit or a tag is signed"
    );
    server.sh(&format!("git commit -q --allow-empty -S{other} -m one"));
    site.sh("git verify-commit HEAD");

    site.sh(&format!("git config user.signingKey {other}"));
    let commit = || site.serve(&["--tools=git"]).exec("git commit -q --allow-empty -m two");
    assert_contains!(commit(), "must name as the git plugin's signingKey");
    site.configure("{plugins: {git: {config: {signingKey: '~/other'}}}}");
    commit();
    assert_eq!(site.sh("git log -1 --format=%G?%s"), "Utwo\n");
    site.configure("{plugins: {git: {config: {sign: false}}}}");
    commit();
    assert_eq!(site.sh("git log -1 --format=%G?"), "N\n");

    site.sh("git config --unset user.signingKey; git config --global commit.gpgSign false");
    let on_request = |config| {
        site.configure(format!("{{plugins: {{git: {{config: {config}}}}}}}"));
        site.serve(&["--tools=git"]).exec("git cat-file commit HEAD | toolgate-git-sign")
    };
    assert_contains!(on_request("{sign: true}"), "BEGIN SSH SIGNATURE");
    assert_contains!(on_request("{}"), "signing needs");

    site.configure("{plugins: {git: {config: {signingKey: '~/key', deniedCommands: ['commit']}}}}");
    let by_hand =
        site.serve(&["--tools=git"]).sh_fails("git cat-file commit main~3 | toolgate-git-sign");
    assert_contains!(by_hand, "`commit` is in its deniedCommands");
}
