//! The seccomp filter, probed by a C program.

use crate::harness::Site;

/// Each call has arguments that make it do nothing. Without the filter the kernel gets as far as
/// judging them; with it, the errno is the filter's.
const PROBE: &str = r#"
#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
#define TRY(name, call) (errno = 0, (void)(call), printf("%s %d\n", name, errno))
int main(void) {
    int pair[2];
    TRY("socketpair", socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    TRY("other-family", socket(AF_MAX + 9, SOCK_STREAM, 0));
    TRY("keyctl", syscall(SYS_keyctl, -1));
    TRY("clone3", syscall(SYS_clone3, 0, 0));
    TRY("tiocsti", syscall(SYS_ioctl, -1, TIOCSTI | 1UL << 32, ""));
    TRY("user-namespace", unshare(CLONE_NEWUSER));
    return 0;
}
"#;

#[test]
fn the_routes_around_namespaces_are_closed() {
    let site = Site::new();
    site.put("probe.c", PROBE);
    let sandbox = site.serve(&[]);
    sandbox.sh("cc -o probe probe.c");
    let (outside, inside) = (site.sh("./probe"), sandbox.sh("./probe"));
    assert_eq!(
        inside,
        "socketpair 0\nother-family 1\nkeyctl 1\nclone3 38\ntiocsti 1\nuser-namespace 1\n"
    );
    for (outside, inside) in outside.lines().zip(inside.lines()).skip(1) {
        assert_ne!(outside, inside);
    }
}
