//! What `packaging` makes, from the binary under test.

use std::process::Command;

use crate::harness::{Site, source_root, stderr};

#[test]
#[ignore = "needs root, dpkg-dev, curl and Python"]
fn the_archive_and_the_deb_each_do_the_main_job_for_an_ordinary_user() {
    let (site, packaging) = (Site::new(), source_root().join("packaging"));
    let mut build = Command::new(packaging.join("build"));
    let built = build
        .arg(&site.workspace)
        .env("TOOLGATE_BINARY", site.sh("printf $TOOLGATE"))
        .env("DPKG_DEB_COMPRESSOR_LEVEL", "1")
        .env("GZIP", "-1")
        .output()
        .unwrap();
    assert!(built.status.success(), "{}", stderr(&built));

    site.sh("sha256sum -c *.sha256; mkdir archive; tar -C archive --strip-components=1 -xf *.tar.gz; dpkg -x *.deb deb");
    site.sh("chmod a+rx ~/.. ~ .");
    for prefix in ["archive", "deb/usr"] {
        assert_contains!(
            site.sh(&format!("{}/try {prefix}/bin/toolgate", packaging.display())),
            "does the main job"
        );
        let share = |command: &str| site.sh(&format!("cd {prefix}/share; {command}"));
        assert_contains!(share("zcat man/man1/toolgate-serve.1.gz"), "workspace");
        assert_contains!(share("cat bash-completion/completions/toolgate"), "--tools-runtime");
        assert_contains!(share("cat toolgate/apparmor"), "userns");
        assert_contains!(share("zcat doc/toolgate/THIRD-PARTY.gz"), "======== landlock");
    }
    assert_contains!(site.sh("dpkg -f *.deb Depends"), "libc6");
}
