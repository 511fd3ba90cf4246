//! The launcher: what this program does when it is started under the name of a plugin's tool.
//!
//! The launcher sends its arguments and stdin over a [`Connection`] to the gateway, prints the
//! output that comes back, and exits with the code that the gateway gives. A [`Relay`] forwards its
//! signals. The launcher is as untrusted as its caller, so it makes no decisions.

mod connection;
mod git;
mod lfs;
mod signals;

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use toolgate_protocol::launcher::{
    AS_WORKER, EXEC_PREFIX, FromLauncher, GIT_CALL_VARIABLE, Invocation, LFS_AGENT, MAX_CHUNK_SIZE,
    REFUSED, REMOTE_HELPER, SIGNER, TOOLS_FOLDER, TOOLS_VARIABLE, ToLauncher,
};
use toolgate_protocol::network::CALL_VARIABLE;

use crate::paths;
use connection::{Connection, Outbox};
use signals::Relay;

const BROKEN_PIPE: i32 = 141;

/// Whether this process must act as a launcher. The agent chooses a launcher's arguments, and
/// `$TOOLGATE_EXEC` is a launcher that runs on the host. So no argument may turn a launcher into a
/// worker.
pub(crate) fn is_chosen() -> bool {
    let name = own_path().file_name().unwrap_or_default();
    let is_among = |tools: OsString| own_path().starts_with(Path::new(&tools).join("bin"));
    name.as_bytes().starts_with(EXEC_PREFIX.as_bytes())
        || env::var_os(TOOLS_VARIABLE).is_some_and(is_among)
        || env::args_os().nth(1).is_none_or(|first| first != AS_WORKER)
}

/// The path that this program was started by, with no symlink resolved.
fn own_path() -> &'static Path {
    Path::new(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()))
}

pub(crate) fn main() -> i32 {
    let mut args = env::args_os();
    let own = PathBuf::from(args.next().unwrap_or_default());
    let name = own.file_name().unwrap_or_default().to_string_lossy();
    launch(&name, args.collect()).unwrap_or_else(|cause| {
        let why = match cause.kind() {
            io::ErrorKind::NotFound => "this agent has no plugins".into(),
            io::ErrorKind::UnexpectedEof => "the gateway hung up".into(),
            _ => paths::plainly(&cause).to_string(),
        };
        eprintln!("toolgate: cannot call {name}: {why}");
        REFUSED
    })
}

fn launch(name: &str, mut args: Vec<OsString>) -> io::Result<i32> {
    let (folder, call) = match name.strip_prefix(EXEC_PREFIX) {
        Some(call) => (own_path().with_file_name(""), Some(call.into())),
        None => (
            env::var_os(TOOLS_VARIABLE).map_or(TOOLS_FOLDER.into(), PathBuf::from),
            env::var(CALL_VARIABLE).ok(),
        ),
    };
    // Unbuffered, so that the launcher never consumes more input than the gateway asked for.
    let mut stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    if name == REMOTE_HELPER {
        let Some(wanted) = git::negotiate_helper(&mut stdin, &args)? else { return Ok(0) };
        args = wanted;
    }
    if name == LFS_AGENT && args.is_empty() {
        return lfs::serve(own_path()).map(|()| 0);
    }
    if [SIGNER, LFS_AGENT].contains(&name) {
        args.push(env::var_os(GIT_CALL_VARIABLE).unwrap_or_default());
    }
    let own_git = (name == "git").then(git::find).flatten();
    let null = fs::metadata("/dev/null").map(|null| null.rdev()).ok();
    let invocation = Invocation {
        name: name.into(),
        args,
        cwd: env::current_dir().map(|cwd| paths::spell(&cwd)).unwrap_or_default(),
        call,
        has_input: Some(stdin.metadata()?.rdev()) != null,
        has_own: own_git.is_some(),
    };
    let mut connection = Connection::open(&folder)?;
    connection.outbox.send(&invocation)?;

    let mut relay = Relay::new(connection.outbox.clone())?;
    let (mut stdin, mut feeder) = (Some(stdin), None);
    loop {
        connection.source().into_iter().for_each(|source| relay.before_reading(source));
        let written = match connection.receive()? {
            ToLauncher::WantInput => {
                let start = || feed(stdin.take(), connection.outbox.clone());
                feeder.get_or_insert_with(start).send(()).or(Ok(()))
            }
            ToLauncher::Stdout(bytes) => write(io::stdout(), &bytes, &mut relay),
            ToLauncher::Stderr(bytes) => write(io::stderr(), &bytes, &mut relay).or(Ok(())),
            ToLauncher::RunOwn { call, args, settings, relays_saves } => {
                let program = own_git.ok_or(io::ErrorKind::InvalidData)?;
                return git::run(
                    git::command(&program, &args, &call, settings),
                    relays_saves,
                    connection,
                );
            }
            ToLauncher::Saved(_) => Ok(()),
            ToLauncher::Exit(code) => return Ok(code),
        };
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(BROKEN_PIPE),
            written => written?,
        }
    }
}

fn write(mut sink: impl Write + AsFd, bytes: &[u8], relay: &mut Relay) -> io::Result<()> {
    relay.before_writing(&sink, bytes.len());
    sink.write_all(bytes).and_then(|()| sink.flush())
}

/// Sends one chunk for each request.
fn feed(stdin: Option<File>, outbox: Outbox) -> mpsc::Sender<()> {
    let (wanted, requests) = mpsc::channel();
    std::thread::spawn(move || {
        let (mut stdin, mut chunk) = (stdin?, vec![0; MAX_CHUNK_SIZE]);
        requests.iter().try_for_each(|()| {
            let size = stdin.read(&mut chunk).unwrap_or(0);
            outbox.send(&FromLauncher::Input(chunk[..size].to_vec().into())).ok()
        })
    });
    wanted
}
