//! Probes every rule of the seccomp filter, from the one table [`CALLS`].
//!
//! An errno alone does not show that the filter refused a call. `pivot_root` gives `EPERM` to any
//! process without capabilities, and a kernel without x32 or io_uring gives `ENOSYS` by itself. So
//! the probe, a C program, stacks a second filter on toolgate's. The second filter hands each call
//! to another thread of the probe, which fails the call with [`PASSED_THE_FILTER`].
//!
//! The kernel runs all filters, and an errno from one takes precedence over a hand-over from
//! another. So the probe sees toolgate's errno if toolgate's filter refuses the call, and
//! `PASSED_THE_FILTER` if not. The call itself never runs, so neither the user's privileges nor the
//! kernel's features can affect the result.

use std::collections::BTreeSet;

use rustix::io::Errno;

use crate::harness::Site;
use Rule::{Absent, Allowed, Forbidden, NewProcess, SharedWithTheHost, Succeeds};

/// An errno that neither the filter nor any of the probed calls gives.
const PASSED_THE_FILTER: Errno = Errno::DOM;

/// How the filter must treat a call.
#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// `EPERM` on both runtimes.
    Forbidden,
    /// `ENOSYS` on both runtimes.
    Absent,
    /// `EPERM` on `landlock`, which has no namespaces. Allowed in the sandbox.
    SharedWithTheHost,
    /// Allowed here. `--read-only` refuses these calls, and so could not start the probe. A unit
    /// test beside the filter checks that refusal.
    NewProcess,
    /// Allowed, although the filter refuses the same call with other arguments.
    Allowed,
    /// Like `Allowed`, but the call really runs, before the second filter exists, and must succeed.
    Succeeds,
}

/// Each call as C expressions: its number, and then its arguments. Missing arguments are 0.
///
/// The arguments would make each call do nothing even if it did run. Only `fork` and `vfork` have
/// no such arguments.
const CALLS: &[(Rule, &str)] = &[
    (Forbidden, "SYS_add_key"),
    (Forbidden, "SYS_keyctl, -1"),
    (Forbidden, "SYS_request_key"),
    (Forbidden, "SYS_fsconfig, -1"),
    (Forbidden, "SYS_fsmount, -1"),
    (Forbidden, "SYS_fsopen"),
    (Forbidden, "SYS_fspick, -1"),
    (Forbidden, "SYS_mount"),
    (Forbidden, "SYS_mount_setattr, -1"),
    (Forbidden, "SYS_move_mount, -1, 0, -1"),
    (Forbidden, "SYS_open_by_handle_at, -1"),
    (Forbidden, "SYS_open_tree, -1"),
    (Forbidden, "SYS_pivot_root"),
    (Forbidden, "SYS_setns, -1"),
    (Forbidden, "SYS_umount2"),
    (Forbidden, "SYS_bpf, -1"),
    (Forbidden, "SYS_perf_event_open, 0, 0, -1, -1, -1"),
    (Forbidden, "SYS_syslog, -1"),
    (Forbidden, "SYS_userfaultfd, -1"),
    (Absent, "SYS_clone3"),
    (Absent, "SYS_io_uring_enter, -1"),
    (Absent, "SYS_io_uring_register, -1"),
    (Absent, "SYS_io_uring_setup"),
    // The first x32 number, and the x32 form of a forbidden call.
    (Absent, "X32_BIT, -1"),
    (Absent, "X32_BIT | SYS_keyctl, -1"),
    // The probe has two threads, so the kernel would reject this `unshare` too.
    (Forbidden, "SYS_unshare, CLONE_NEWUSER"),
    (Forbidden, "SYS_unshare, CLONE_NEWUSER | CLONE_FS"),
    (Succeeds, "SYS_unshare, 0"),
    (Forbidden, "SYS_clone, CLONE_NEWUSER | CLONE_FS"),
    (Allowed, "SYS_clone, CLONE_THREAD"),
    // The kernel ignores the upper half of a request, so setting it must not evade the filter.
    (Forbidden, "SYS_ioctl, -1, TIOCSTI"),
    (Forbidden, "SYS_ioctl, -1, TIOCSTI | 1UL << 32"),
    (Forbidden, "SYS_ioctl, -1, TIOCLINUX"),
    (Allowed, "SYS_ioctl, -1, TIOCGWINSZ"),
    (Forbidden, "SYS_socket, AF_MAX + 9, SOCK_STREAM"),
    (Forbidden, "SYS_socket, AF_PACKET, -1"),
    (Forbidden, "SYS_socket, AF_VSOCK, -1"),
    (SharedWithTheHost, "SYS_socket, AF_UNIX, -1"),
    (SharedWithTheHost, "SYS_socket, AF_INET, -1"),
    (SharedWithTheHost, "SYS_socket, AF_INET6, -1"),
    (SharedWithTheHost, "SYS_socket, AF_NETLINK, -1"),
    (SharedWithTheHost, "SYS_socketpair, AF_UNIX, SOCK_DGRAM"),
    (SharedWithTheHost, "SYS_socketpair, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC"),
    (SharedWithTheHost, "SYS_socketpair, AF_UNIX, SOCK_RAW"),
    (Succeeds, "SYS_socketpair, AF_UNIX, SOCK_STREAM, 0, (long)pair"),
    (SharedWithTheHost, "SYS_prlimit64, -1"),
    (Succeeds, "SYS_prlimit64, 0"),
    (SharedWithTheHost, "SYS_mq_open"),
    (SharedWithTheHost, "SYS_mq_unlink"),
    (SharedWithTheHost, "SYS_msgctl, -1, -1"),
    // Without `IPC_CREAT`, the three `get` calls only look up a key.
    (SharedWithTheHost, "SYS_msgget, -1"),
    (SharedWithTheHost, "SYS_msgrcv, -1"),
    (SharedWithTheHost, "SYS_msgsnd, -1"),
    (SharedWithTheHost, "SYS_semctl, -1, 0, -1"),
    (SharedWithTheHost, "SYS_semget, -1, -1"),
    (SharedWithTheHost, "SYS_semop, -1"),
    (SharedWithTheHost, "SYS_semtimedop, -1"),
    (SharedWithTheHost, "SYS_shmat, -1"),
    (SharedWithTheHost, "SYS_shmctl, -1, -1"),
    (SharedWithTheHost, "SYS_shmget, -1"),
    (NewProcess, "SYS_clone, CLONE_SIGHAND"),
    (NewProcess, "SYS_execve"),
    (NewProcess, "SYS_execveat, -1"),
    (NewProcess, "SYS_fork"),
    (NewProcess, "SYS_vfork"),
];

/// Prints one errno a line, for each row of `calls.h`.
const PROBE: &str = r#"
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define X32_BIT 0x40000000
#ifndef SYS_fork /* Only x86 has these two. */
#define SYS_fork SYS_getpid
#define SYS_vfork SYS_getpid
#endif

static int pair[2];
static struct { int really_runs; long words[7]; int error; } calls[] = {
#include "calls.h"
};
#define COUNT (sizeof calls / sizeof *calls)
static _Atomic int listener = -1;

static void make_calls(int really_runs) {
    for (size_t i = 0; i < COUNT; i++) {
        long *w = calls[i].words;
        if (calls[i].really_runs == really_runs)
            calls[i].error = syscall(w[0], w[1], w[2], w[3], w[4], w[5], w[6]) < 0 ? errno : 0;
    }
}

/* The second filter applies only to this thread. */
static void *probe(void *unused) {
    struct sock_filter hand_over = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
    struct sock_fprog filter = {1, &hand_over};
    make_calls(1);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) err(1, "prctl");
    listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
    if (listener < 0) err(1, "seccomp");
    make_calls(0);
    syscall(SYS_exit, 0); /* Tells the main thread that all calls are done. */
    return unused;
}

int main(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, probe, NULL)) errx(1, "pthread_create");
    while (listener < 0) sched_yield();
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call)) err(1, "receive");
        if (call.data.nr == SYS_exit) break;
        struct seccomp_notif_resp answer = {.id = call.id, .error = -PASSED_THE_FILTER};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer)) err(1, "answer");
    }
    for (size_t i = 0; i < COUNT; i++) printf("%d\n", calls[i].error);
    return 0;
}
"#;

/// Runs the probe on `runtime`. `refusal` gives the errno of each rule that refuses there.
#[track_caller]
fn assert_refusals(runtime: &str, refusal: fn(Rule) -> Option<Errno>) {
    let site = Site::new();
    let row = |&(rule, call): &_| format!("{{{}, {{{call}}}}},\n", u8::from(rule == Succeeds));
    site.put("calls.h", CALLS.iter().map(row).collect::<String>());
    site.put("probe.c", PROBE);
    let passed = PASSED_THE_FILTER.raw_os_error();
    site.sh(&format!("cc -pthread -DPASSED_THE_FILTER={passed} -o probe probe.c"));

    let output = site.serve_on(runtime, &[]).sh("./probe");
    assert_eq!(output.lines().count(), CALLS.len(), "{output}");
    let mut wrong = Vec::new();
    for (&(rule, call), found) in CALLS.iter().zip(output.lines()) {
        let if_allowed = if rule == Succeeds { 0 } else { passed };
        let expected = refusal(rule).map_or(if_allowed, Errno::raw_os_error);
        if found != expected.to_string() {
            wrong.push(format!("{call}: errno {found}, expected {expected}"));
        }
    }
    assert!(wrong.is_empty(), "errno {passed} means not refused:\n{}", wrong.join("\n"));
}

/// The control: it shows that the refusals in the other tests come from toolgate's filter.
#[test]
fn no_call_is_refused_on_the_host() {
    assert_refusals("host", |_| None);
}

#[test]
fn the_routes_around_namespaces_are_closed() {
    assert_refusals("sandbox", |rule| match rule {
        Forbidden => Some(Errno::PERM),
        Absent => Some(Errno::NOSYS),
        SharedWithTheHost | NewProcess | Allowed | Succeeds => None,
    });
}

#[test]
fn without_namespaces_what_is_shared_with_the_host_is_closed_too() {
    assert_refusals("landlock", |rule| match rule {
        Forbidden | SharedWithTheHost => Some(Errno::PERM),
        Absent => Some(Errno::NOSYS),
        NewProcess | Allowed | Succeeds => None,
    });
}

/// Reads the filter's source, so it finds calls and argument values by name, not as bare numbers.
#[test]
fn every_call_and_argument_that_the_filter_names_has_a_row() {
    fn words(text: &str) -> impl Iterator<Item = &str> {
        text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
    }
    let source = include_str!("../../../crates/jail/src/seccomp.rs");
    let source = source.split("#[cfg(test)]").next().unwrap();
    let calls = words(source).filter(|word| word.starts_with("SYS_"));
    let constants = source.split("libc::").skip(1).filter_map(|rest| words(rest).next());
    let builds_the_filter =
        |name: &str| ["BPF_", "SECCOMP_", "ENOSYS", "EPERM"].iter().any(|s| name.starts_with(s));
    let named: BTreeSet<_> = calls.chain(constants).filter(|n| !builds_the_filter(n)).collect();
    assert!(named.contains("SYS_bpf") && named.contains("TIOCSTI"), "the filter has moved");

    let probed: BTreeSet<_> = CALLS.iter().flat_map(|(_, call)| words(call)).collect();
    let missing: Vec<_> = named.difference(&probed).collect();
    assert!(missing.is_empty(), "add a row to CALLS for {missing:?}");
}
