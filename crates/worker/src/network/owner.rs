//! Finds the call that a connection comes from: finds the client process in `/proc`, and reads the
//! call's id from its environment.
//!
//! Asking the kernel works for every client. It also keeps the proxy's address the same from call
//! to call, which daemons and caches rely on.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use toolgate_jail::socket_lookup;
use toolgate_protocol::network::CALL_VARIABLE;

const MAX_ANCESTORS: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum ClientSocket {
    Tcp { from: SocketAddr, to: SocketAddr },
    Udp { from: SocketAddr },
}

pub(super) fn call_behind(client: ClientSocket) -> Option<String> {
    let listed = |tables: [&str; 2], from, to| {
        tables.into_iter().find_map(|table| inode_in(table, from, to))
    };
    let inode = match client {
        ClientSocket::Tcp { from, to } => {
            socket_lookup::inode_of(from, to).or_else(|| listed(["tcp", "tcp6"], from, Some(to)))
        }
        ClientSocket::Udp { from } => listed(["udp", "udp6"], from, None),
    }?;
    let socket = PathBuf::from(format!("socket:[{inode}]"));
    let entries = fs::read_dir("/proc").ok()?.flatten();
    let mut processes: Vec<u32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // The newest process is the most likely client.
    processes.reverse();
    let client = processes.into_iter().find(|&process| holds(process, &socket))?;
    // The client may have been started with a cleared environment, so its ancestors are tried too.
    std::iter::successors(Some(client), |&child| parent(child))
        .take(MAX_ANCESTORS)
        .find_map(call_of)
}

fn inode_in(table: &str, from: SocketAddr, to: Option<SocketAddr>) -> Option<u32> {
    let ending = |end: SocketAddr| format!(":{:04X}", end.port());
    let (from, to) = (ending(from), to.map(ending).unwrap_or_default());
    let rows = BufReader::new(File::open(format!("/proc/net/{table}")).ok()?).lines();
    rows.map_while(Result::ok).find_map(
        |row| match row.split_whitespace().collect::<Vec<_>>()[..] {
            [_, local, remote, _, _, _, _, _, _, inode, ..] => {
                (local.ends_with(&from) && remote.ends_with(&to) && inode != "0")
                    .then(|| inode.parse().ok())?
            }
            _ => None,
        },
    )
}

fn holds(process: u32, socket: &Path) -> bool {
    let mut descriptors =
        fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    descriptors.any(|entry| fs::read_link(entry.path()).is_ok_and(|target| target == socket))
}

fn parent(process: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{process}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
}

fn call_of(process: u32) -> Option<String> {
    let variables = fs::read(format!("/proc/{process}/environ")).ok()?;
    let value = |entry| str::from_utf8(entry).ok()?.strip_prefix(CALL_VARIABLE)?.strip_prefix('=');
    variables.split(|&byte| byte == 0).find_map(value).map(|call| format!("{call:.32}"))
}
