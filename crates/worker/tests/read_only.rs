//! Under `--read-only`, the gateway refuses writes and commands. These tests talk to the worker
//! directly, to show that the kernel refuses them too, even when the mounts are left writable.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::BufReader;
use tokio::process::Command;
use toolgate_protocol::call::{Call, Event, Operation, Shell, Write};
use toolgate_protocol::handshake;
use toolgate_protocol::pipe::{Pipe, Side};
use toolgate_protocol::plan::{Access, Isolation, Mount, Plan, Purpose, Restriction, Source, View};

async fn perform<Op: Operation>(restriction: Restriction, operation: Op) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    let workspace = folder.path().canonicalize().unwrap();
    let system = ["/usr", "/bin", "/lib", "/lib64"].into_iter().filter_map(|at| {
        let source = Source::Host(std::fs::canonicalize(at).ok()?);
        Some(Mount { source, ..Mount::host(at, Access::Read, Purpose::System) })
    });
    let mounts =
        system.chain([Mount::host(&workspace, Access::Write, Purpose::Workspace)]).collect();
    let isolation = Isolation::Sandbox(View { mounts, ..View::default() });
    let plan = Plan { isolation, restriction, cwd: Some(workspace), ..Plan::default() };

    let mut worker = Command::new(env!("CARGO_BIN_EXE_toolgate-worker"));
    worker.arg(toolgate_protocol::launcher::AS_WORKER);
    let mut worker = worker.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = worker.stdin.take().unwrap();
    let mut output = BufReader::new(worker.stdout.take().unwrap());
    handshake::propose(&mut output, &mut input, &plan).await.unwrap().unwrap();

    let (pipe, _) = Pipe::start(Side::Gateway, output, input);
    let mut stream = pipe.open().unwrap();
    stream.sender.send(&Call::plain(operation)).await.unwrap();
    match stream.receiver.receive::<Event<Op::Answer>>().await.unwrap() {
        Some(Event::Done(outcome)) => outcome.map(drop).map_err(|failure| failure.message),
        _ => panic!("expected the answer"),
    }
}

#[tokio::test]
async fn landlock_refuses_writes() {
    let write = || Write { path: "f".into(), content: Default::default() };
    assert_eq!(perform(Restriction::None, write()).await, Ok(()));
    let refusal = perform(Restriction::ReadOnly, write()).await.unwrap_err();
    assert_eq!(refusal, "cannot write f: Permission denied");
}

#[tokio::test]
async fn seccomp_refuses_new_processes() {
    let shell = || Shell {
        call: String::new(),
        command: "true".into(),
        timeout: Duration::from_secs(60),
        max_output: 9,
    };
    assert_eq!(perform(Restriction::None, shell()).await, Ok(()));
    let refusal = perform(Restriction::ReadOnly, shell()).await.unwrap_err();
    assert_eq!(refusal, "cannot run the command: Operation not permitted");
}
