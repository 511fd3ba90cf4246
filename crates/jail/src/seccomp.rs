//! The seccomp filter, which closes the routes that namespaces and Landlock leave open.
//!
//! [`restrict`] installs two programs. One answers `ENOSYS` to [`ABSENT`] and x32 calls, and the
//! other answers `EPERM` to the calls in [`refusals`]. Every other call is allowed.
//!
//! Each call and each argument value that is named here needs a row in
//! `tests/it/sandbox/syscalls.rs`.

use std::collections::BTreeMap;
use std::io;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};
use toolgate_protocol::handshake::Facility;
use toolgate_protocol::plan::Restriction;

use crate::error::{Doing, Error};

/// The rules for each system call number. If a call's list is empty, every use of the call matches.
type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// Refused outright.
const FORBIDDEN: &[i64] = &[
    // The user's keys: keyrings have no namespace.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // Lifting a mask, or reaching a file without a path.
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_mount,
    libc::SYS_mount_setattr,
    libc::SYS_move_mount,
    libc::SYS_open_by_handle_at,
    libc::SYS_open_tree,
    libc::SYS_pivot_root,
    libc::SYS_setns,
    libc::SYS_umount2,
    // The kernel's log, and the parts of the kernel that exploits favour.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_syslog,
    libc::SYS_userfaultfd,
];

/// Reported as not implemented, so that programs fall back on calls that this filter can inspect.
const ABSENT: &[i64] = &[
    // Its flags are passed in memory, which a filter cannot read.
    libc::SYS_clone3,
    // It performs operations without passing through seccomp.
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_io_uring_setup,
];

/// Refused under `--read-only`, where the worker starts no programs.
const NEW_PROCESS: &[i64] = &[
    libc::SYS_execve,
    libc::SYS_execveat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_fork,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_vfork,
];

/// The socket families that a network namespace confines. Others, such as `AF_VSOCK`, reach past
/// it.
const SOCKET_FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

/// Refused where the worker has no namespaces of its own, because these calls would reach the host.
const SHARED_WITH_THE_HOST: &[i64] = &[
    // Landlock stops neither UDP nor, in most kernels, Unix sockets.
    libc::SYS_socket,
    // The memory and queues of the user's other programs.
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    libc::SYS_msgctl,
    libc::SYS_msgget,
    libc::SYS_msgrcv,
    libc::SYS_msgsnd,
    libc::SYS_semctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_shmget,
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Namespaces {
    Own,
    Shared,
}

pub(crate) fn restrict(namespaces: Namespaces, restriction: Restriction) -> Result<(), Error> {
    install(namespaces, restriction)
        .map_err(io::Error::other)
        .doing("install the seccomp filter")
        .map_err(|error| error.for_lack_of(Facility::Seccomp))
}

fn install(namespaces: Namespaces, restriction: Restriction) -> Result<(), seccompiler::Error> {
    let absent = [refuse_x32(), compile(whole(ABSENT).collect(), libc::ENOSYS)?].concat();
    seccompiler::apply_filter(&absent)?;
    seccompiler::apply_filter(&compile(refusals(namespaces, restriction)?, libc::EPERM)?)
}

fn refusals(namespaces: Namespaces, restriction: Restriction) -> Result<Rules, BackendError> {
    let mut rules: Rules = whole(FORBIDDEN).collect();

    // A nested user namespace would bring capabilities back.
    let new_user = libc::CLONE_NEWUSER as u64;
    let nests = rule(0, SeccompCmpOp::MaskedEq(new_user), new_user)?;
    rules.insert(libc::SYS_unshare, vec![nests.clone()]);
    rules.insert(libc::SYS_clone, vec![nests]);

    // Typing into a terminal that is shared with the user.
    let types = [libc::TIOCSTI, libc::TIOCLINUX].map(|request| rule(1, SeccompCmpOp::Eq, request));
    rules.insert(libc::SYS_ioctl, types.into_iter().collect::<Result<_, _>>()?);

    let other_family = SOCKET_FAMILIES.map(|process_tree| {
        SeccompCondition::new(0, ARGUMENT, SeccompCmpOp::Ne, process_tree as u64)
    });
    let other_family = other_family.into_iter().collect::<Result<_, _>>()?;
    rules.insert(libc::SYS_socket, vec![SeccompRule::new(other_family)?]);

    if namespaces == Namespaces::Shared {
        rules.extend(whole(SHARED_WITH_THE_HOST));
        // Lowering another process's limits can kill it.
        rules.insert(libc::SYS_prlimit64, vec![rule(0, SeccompCmpOp::Ne, 0)?]);
        // A datagram socket from `socketpair` can still send to any address, and so can a raw one.
        let datagrams = [libc::SOCK_DGRAM, libc::SOCK_RAW]
            .map(|kind| rule(1, SeccompCmpOp::MaskedEq(0xF), kind as u64));
        rules.insert(libc::SYS_socketpair, datagrams.into_iter().collect::<Result<_, _>>()?);
    }
    if restriction >= Restriction::ReadOnly {
        rules.extend(whole(NEW_PROCESS));
        let no_thread = rule(0, SeccompCmpOp::MaskedEq(libc::CLONE_THREAD as u64), 0)?;
        rules.entry(libc::SYS_clone).or_default().push(no_thread);
    }
    Ok(rules)
}

/// The kernel ignores the upper half of these arguments, so a comparison must too.
const ARGUMENT: SeccompCmpArgLen = SeccompCmpArgLen::Dword;

fn rule(argument: u8, comparison: SeccompCmpOp, value: u64) -> Result<SeccompRule, BackendError> {
    SeccompRule::new(vec![SeccompCondition::new(argument, ARGUMENT, comparison, value)?])
}

fn whole(calls: &[i64]) -> impl Iterator<Item = (i64, Vec<SeccompRule>)> {
    calls.iter().map(|&call| (call, Vec::new()))
}

fn compile(rules: Rules, errno: i32) -> Result<BpfProgram, BackendError> {
    let architecture = std::env::consts::ARCH.try_into()?;
    let refuse = SeccompAction::Errno(errno as u32);
    SeccompFilter::new(rules, SeccompAction::Allow, refuse, architecture)?.try_into()
}

/// x32 offers every call again under another number, and seccompiler cannot express a range.
fn refuse_x32() -> BpfProgram {
    const X32_BIT: u32 = 0x4000_0000;
    let op = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        op(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        op(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32_BIT),
        op(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ]
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use super::*;

    /// Makes `call` on a new thread that is under the filter, and returns the errno.
    ///
    /// A second filter hands the call to a tracer. There is no tracer, so the kernel skips the call
    /// and gives `ENOSYS`. An errno from the filter under test takes precedence over that.
    fn errno_of(call: i64, argument: i32, restriction: Restriction) -> i32 {
        let probe = move || {
            install(Namespaces::Own, restriction).unwrap();
            let (rules, architecture) = (whole(&[call]).collect(), std::env::consts::ARCH);
            let (allow, skip) = (SeccompAction::Allow, SeccompAction::Trace(0));
            let filter = SeccompFilter::new(rules, allow, skip, architecture.try_into().unwrap());
            seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
            // SAFETY: one of the two filters stops the call before it runs.
            assert_eq!(unsafe { libc::syscall(call, i64::from(argument), 0, 0, 0, 0) }, -1);
            io::Error::last_os_error().raw_os_error().unwrap()
        };
        std::thread::spawn(probe).join().unwrap()
    }

    /// The end-to-end probe cannot check this, because a read-only worker cannot start the probe.
    #[test]
    fn a_read_only_worker_can_start_threads_but_no_process() {
        let calls = [
            (libc::SYS_clone, libc::CLONE_SIGHAND),
            (libc::SYS_execve, 0),
            (libc::SYS_execveat, -1),
            #[cfg(target_arch = "x86_64")]
            (libc::SYS_fork, 0),
            #[cfg(target_arch = "x86_64")]
            (libc::SYS_vfork, 0),
        ];
        assert!(NEW_PROCESS.iter().all(|call| calls.iter().any(|(probed, _)| probed == call)));
        for restriction in [Restriction::ReadOnly, Restriction::ConfinedReads] {
            for (call, argument) in calls {
                assert_eq!(errno_of(call, argument, Restriction::None), libc::ENOSYS, "{call}");
                assert_eq!(errno_of(call, argument, restriction), libc::EPERM, "{call}");
            }
            assert_eq!(errno_of(libc::SYS_clone, libc::CLONE_THREAD, restriction), libc::ENOSYS);
        }
    }
}
